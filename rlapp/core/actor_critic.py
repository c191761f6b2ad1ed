"""The policy and value networks of the on-policy agents."""

import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.networks.distributions import Gaussian, PolicyHead, Product
from rlapp.core.networks.subnetwork import chain
from rlapp.core.records import (
    Decision,
    Demonstration,
    Estimates,
    Nest,
    Tensors,
    Transition,
    merge_axes,
)
from rlapp.core.update.stages import Loss
from rlapp.spaces.description import MASK, STATE


class ActorCritic:
    """Gives `agent` an `actor` and a `critic`, on a shared `encoder` for images or a GRU."""

    def __init__(self, agent: Agent, with_critic: bool = True) -> None:
        settings = agent.config.network
        encoder, actor = agent.add_network("encoder"), agent.add_network("actor")
        self.head = PolicyHead(agent.description)
        self.memory = agent.make_memory(encoder, sees_actions=False)
        self._has_critic, self._normalize_reward = with_critic, agent.reward_normalizer
        self._label_smoothing = agent.config.cloning.label_smoothing
        self._actor = agent.make_head(actor, actor.hidden("hidden"), "output", gain=0.01)
        self._log_std = None
        if self.head.continuous_size:
            self._log_std = actor.variable(
                "spread/log_std", tf.fill([self.head.continuous_size], settings.log_std)
            )
        # A shared encoder is too costly to run twice, so values are then recorded while acting.
        self._is_central = bool(agent.description.state_size)  # Only learning has the state.
        self._records_values = with_critic and bool(encoder.layers) and not self._is_central
        self._without_rows, self._normalize = agent.without_rows(), agent.observation_normalizer

        features = self.memory(blank := agent.blank_observation())
        self._actor(features)
        if with_critic:
            critic = agent.add_network("critic")
            self._critic = chain(critic.hidden("hidden"), critic.head("output", 1, gain=1.0))
            self._value_offset = agent.reward_normalizer.value_offset(agent.settings.gamma)
            self.value(features, blank)

    def initial_carry(self) -> Nest:
        return self.memory.initial_carry()

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self.head.draw_noise(key, shape)

    def features(self, observation: Tensors, carry: Nest = ()) -> tuple[tf.Tensor, Nest]:
        """The features `[B, F]` of one step, and the carry after it."""
        features = self.memory(observation, carry)
        return features, self.memory.carry_after(features, {})

    def policy(self, features: tf.Tensor, mask: tf.Tensor | None) -> Product:
        return self.head.distribution(self._actor(features), self._log_std, mask)

    def value(self, features: tf.Tensor, observation: Tensors | None = None) -> tf.Tensor:
        """A central critic also needs the `observation`, for its `STATE`."""
        features = self._without_rows(features)
        if self._is_central:
            state = self._normalize({STATE: (observation or {})[STATE]})[STATE]
            features = tf.concat([features, state], axis=-1)
        return self._critic(features)[:, 0] + self._value_offset()

    def act(self, observation: Tensors, carry: Nest, noise: Nest) -> Decision:
        features, next_carry = self.features(observation, carry)
        outputs = self._actor(features)
        policy = self.head.acting_distribution(outputs, self._log_std, observation.get(MASK))
        action = policy.sample(noise)
        extras = {"log_prob": policy.log_prob(action)}
        if self._records_values:
            extras["value"] = self.value(features)
        return Decision(action, next_carry, extras | self.memory.extras(carry, next_carry))

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        features, _ = self.features(observation, carry)
        outputs = self._actor(features)
        estimates = Estimates(
            self.head.probabilities(outputs, observation.get(MASK)),
            self.value(features) if self._has_critic and not self._is_central else None,
        )
        if self._log_std is None:
            return estimates
        mean = outputs[:, -self.head.continuous_size :]
        return estimates._replace(mean=mean, std=tf.exp(self._log_std) + tf.zeros_like(mean))

    def cloning_loss(self, batch: Demonstration) -> Loss:
        """-log pi(a|s), and the critic's error. The spread is left alone, to explore with later."""
        features, batch = self.memory.of_demonstration(batch)
        outputs, mask, total = self._actor(features), batch.observation.get(MASK), 0.0
        if "discrete" in batch.action:
            wanted = self.head.smoothed(batch.action["discrete"], mask, self._label_smoothing)
            total += self.head.cross_entropy(wanted, outputs, mask)
        if "continuous" in batch.action:
            mean = outputs[:, -self.head.continuous_size :]
            spread = tf.stop_gradient(self._log_std)
            total -= Gaussian(mean, spread).log_prob(batch.action["continuous"])
        if self._has_critic:
            total += 0.5 * tf.square(self.value(features) - self._normalize_reward(batch.value))
        return Loss(total, weight=batch.weight)

    def rollout_values(self, rollout: Transition) -> tuple[tf.Tensor, tf.Tensor]:
        """The values `[T, B]` of each step's observation, and of its true successor."""
        if self._records_values:
            value_t = rollout.extras["value"]
        else:
            seen, carry = merge_axes((rollout.observation, rollout.extras.get("carry", ())))
            value_t = tf.reshape(self.value(self.memory(seen, carry), seen), rollout.reward.shape)
        return value_t, self.memory.next_values(rollout, value_t, self.value)
