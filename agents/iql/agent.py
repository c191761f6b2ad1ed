"""Implicit Q-learning (Kostrikov et al., 2021). It asks about no action that the log lacks."""

from collections.abc import Callable

import tensorflow as tf

from rlapp.agents.iql.settings import IQLSettings
from rlapp.parts import (
    MASK,
    ActorCritic,
    Agent,
    Config,
    Decision,
    EnvDescription,
    Estimates,
    Loss,
    Nest,
    Stage,
    SubNetwork,
    Targets,
    Tensors,
    Transition,
    chain,
)

_LARGEST_WEIGHT = 100.0


class IQL(Agent):
    Settings = IQLSettings
    settings: IQLSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self.model = ActorCritic(self, with_critic=False)
        # Any weight moves a mean, but a choice changes only once it outweighs the log's usual one.
        suited = 3.0 if len(description.choices) else 1.0
        self._beta = suited if self.settings.beta == "auto" else self.settings.beta
        critic, value = self.add_network("critic"), self.add_network("value")
        self.critics = self._make_critics(critic)
        self.target_critics = self._make_critics(self.add_target(critic))
        self.value = chain(
            self.make_encoder(value), value.hidden("hidden"), value.head("value", 1, gain=0.1)
        )

        blank = self.blank_observation()  # Layers make their weights at their first call.
        action = self.act(blank, (), None, tf.ones([])).action
        self.critics(blank, action)
        self.advantage(blank, action)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self.model.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        return Decision(self.model.act(observation, carry, noise).action)

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        return self.model.explain(observation, carry)._replace(value=self.value(observation)[:, 0])

    def advantage(self, observation: Tensors, action: Tensors) -> tf.Tensor:
        """min Q'(s, a) - V(s)"""
        best = tf.reduce_min(self.target_critics(observation, action), axis=1)
        return tf.stop_gradient(best) - self.value(observation)[:, 0]

    def targets(self, steps: Transition) -> Targets:
        """Each sample is told the advantages' deviation, so that one beta serves all units."""
        some = tf.nest.map_structure(lambda x: x[: 4 * self.settings.batch_size], steps)
        spread = tf.math.reduce_std(self.advantage(some.observation, some.action)) + 1e-6
        # No step starts from an episode's last state, so its value would be extrapolated, and
        # could grow without bound. A cut-off episode goes on from an average state instead.
        rest = self.settings.gamma * tf.reduce_mean(self.value(some.observation))
        is_cut = steps.truncated & ~steps.terminated
        reward = self.reward_normalizer(steps.reward) + tf.where(is_cut, rest, 0.0)
        extras = spread + tf.zeros_like(reward)
        samples = steps._replace(reward=reward, terminated=steps.ended, extras=extras)
        return Targets(samples, {"train/advantage_std": spread})

    def stages(self) -> list[Stage]:
        trains = ["encoder", "actor", "critic", "value"]
        return [Stage(self.loss, trains, after=lambda: self.update_targets(self.settings.tau))]

    def loss(self, batch: Transition, noise: Nest, progress: tf.Tensor) -> Loss:
        """V is an expectile of Q', Q backs up V, and the policy clones with weights exp(beta A)."""
        settings = self.settings
        advantage = self.advantage(batch.observation, batch.action)
        lean = tf.where(advantage > 0, settings.expectile, 1.0 - settings.expectile)
        value_loss = lean * tf.square(advantage)

        ahead = tf.where(batch.terminated, 0.0, self.value(batch.next_observation)[:, 0])
        target = tf.stop_gradient(batch.reward + settings.gamma * ahead)
        values = self.critics(batch.observation, batch.action)
        critic_loss = tf.reduce_sum(tf.square(values - target[:, None]), axis=1)

        features, _ = self.model.features(batch.observation)
        policy = self.model.policy(features, batch.observation.get(MASK))
        weight = tf.minimum(tf.exp(self._beta * advantage / batch.extras), _LARGEST_WEIGHT)
        policy_loss = -tf.stop_gradient(weight) * policy.log_prob(batch.action)
        terms = {"value_loss": value_loss, "critic_loss": critic_loss, "policy_loss": policy_loss}
        return Loss(sum(terms.values()), terms | {"value": values[:, 0], "value_target": target})

    def _make_critics(self, network: SubNetwork) -> Callable[[Tensors, Tensors], tf.Tensor]:
        """From observations and actions to two estimates `[B, 2]` of their value."""
        encode = self.make_encoder(network)
        critics = [
            chain(network.hidden(f"{q}/hidden"), network.head(f"{q}/value", 1, gain=0.1))
            for q in ("q1", "q2")
        ]

        def values(observation: Tensors, action: Tensors) -> tf.Tensor:
            inputs = tf.concat([encode(observation), self.model.head.code(action)], axis=1)
            return tf.concat([critic(inputs) for critic in critics], axis=1)

        return values
