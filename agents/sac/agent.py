"""Soft actor-critic (Haarnoja et al., 2018): maximises the return and the policy's entropy."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from rlapp.agents.sac.settings import SACSettings
from rlapp.parts import (
    Batch,
    Config,
    Decision,
    Demonstration,
    EnvDescription,
    Estimates,
    Loss,
    Nest,
    OffPolicyAgent,
    Stage,
    SubNetwork,
    Tensors,
    chain,
    is_bounded,
    merge_axes,
)

_LOG_STD_RANGE = (-5.0, 2.0)
_UNBOUNDED_REACH = 10.0  # How far an action may go where its space sets no limit.


class SAC(OffPolicyAgent):
    Settings = SACSettings
    settings: SACSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self._reach = np.where(is_bounded(description), 1.0, _UNBOUNDED_REACH).astype(np.float32)
        encoder, actor, critic = map(self.add_network, ("encoder", "actor", "critic"))
        self.encode = self.make_memory(encoder)
        self.target_encode = self.make_memory(self.add_target(encoder))
        self.actor = chain(
            actor.hidden("hidden"), actor.head("action", 2 * len(self._reach), gain=0.01)
        )
        self.critics = self._make_critics(critic)
        self.target_critics = self._make_critics(self.add_target(critic))
        self.log_temperature = self.add_network("temperature").variable(
            "log", math.log(self.settings.initial_temperature)
        )

        blank = self.blank_observation()  # Layers make their weights at their first call.
        action, _ = self.policy(self.encode(blank), noise=0.0)
        self.critics(self.encode(blank), action)
        self.target_critics(self.target_encode(blank), action)

    def policy(self, features: tf.Tensor, noise: tf.Tensor | float) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions `[B, A]` for standard normal noise, and their log densities `[B]`."""
        mean, spread = tf.split(self.actor(features), 2, axis=1)
        low, high = _LOG_STD_RANGE
        log_std = low + (high - low) * tf.sigmoid(spread + math.log(-low / high))  # 0 gives 0.
        return squashed_gaussian(mean, log_std, noise, self._reach)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
        return tf.random.stateless_normal([*shape, len(self._reach)], key)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        features = self.encode(observation, carry)
        action = {"continuous": self.policy(features, 0.0 if noise is None else noise)[0]}
        return Decision(
            action, self.encode.carry_after(features, action), self.encode.extras(carry)
        )

    def draw_loss_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> tf.Tensor:
        # For the next action, and for the actor's own.
        return self.draw_noise(key, (*shape, self.sequence_length, 2))

    def stages(self) -> list[Stage]:
        settings = self.settings
        return [
            Stage(
                self.critic_loss,
                trains=["encoder", "critic"],
                after=lambda: self.update_targets(settings.tau),
            ),
            Stage(self.actor_loss, trains=["actor", "temperature"], period=settings.actor_period),
        ]

    def critic_loss(self, batch: Batch, noise: tf.Tensor, progress: tf.Tensor) -> Loss:
        batch = batch.flat()
        values, target = self.values_and_target(batch, merge_axes(noise)[:, 0])
        errors = tf.reduce_sum(tf.square(values - target[:, None]), axis=1)
        metrics = {"value": values[:, 0], "value_target": target}
        return Loss(0.5 * batch.weight * errors, metrics, batch.is_real)

    def actor_loss(self, batch: Batch, noise: tf.Tensor, progress: tf.Tensor) -> Loss:
        """alpha log pi(a|s) - min Q(s, a), and beside it the temperature's own loss."""
        batch = batch.flat()
        features = tf.stop_gradient(self.encode.of_batch(batch)[0])
        action, log_prob = self.policy(features, merge_axes(noise)[:, 1])
        temperature = tf.stop_gradient(tf.exp(self.log_temperature))
        policy_loss = temperature * log_prob - tf.reduce_min(self.critics(features, action), axis=1)
        excess_entropy = -log_prob - self.settings.target_entropy * len(self._reach)
        temperature_loss = self.log_temperature * tf.stop_gradient(excess_entropy)
        metrics = {"policy_loss": policy_loss, "entropy": -log_prob, "temperature": temperature}
        return Loss(policy_loss + temperature_loss, metrics, batch.is_real)

    def values_and_target(self, batch: Batch, noise: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """Both Q(s, a), and r + gamma (min Q'(s', a') - alpha log pi(a'|s')) with a' from pi."""
        features, following = self.encode.of_batch(batch)
        action, log_prob = self.policy(following, noise)
        ahead = self.target_critics(self.target_encode.of_batch(batch)[1], action)
        soft_value = tf.reduce_min(ahead, axis=1) - tf.exp(self.log_temperature) * log_prob
        target = tf.stop_gradient(batch.reward + batch.discount * soft_value)
        return self.critics(features, batch.action["continuous"]), target

    def td_error(self, batch: Batch) -> tf.Tensor:
        values, target = self.values_and_target(batch, noise=0.0)
        return tf.reduce_mean(tf.abs(values - target[:, None]), axis=1)

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        features = self.encode(observation, carry)
        action, _ = self.policy(features, 0.0)
        noise, weights = np.polynomial.hermite_e.hermegauss(32)  # Its spread has no closed form.
        weights = (weights / weights.sum()).astype(np.float32)[:, None, None]
        samples, _ = self.policy(features, noise.astype(np.float32)[:, None, None])
        deviation = samples - tf.reduce_sum(weights * samples, axis=0)
        std = tf.sqrt(tf.reduce_sum(weights * tf.square(deviation), axis=0))
        value = tf.reduce_min(self.critics(features, action), axis=1)
        return Estimates(value=value, mean=action, std=std)

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        """The critics learn to peak at the action too, or they would soon lead the actor away."""
        features, batch = self.encode.of_demonstration(batch)
        shown = batch.action["continuous"]
        offset = 0.5 * self.draw_noise(key, shown.shape[:1])
        other = tf.clip_by_value(shown + offset, -self._reach, self._reach)
        distance = tf.reduce_sum(tf.square(other - shown), axis=1)
        value = self.reward_normalizer(batch.value)
        errors = tf.square(self.critics(features, shown) - value[:, None])
        errors += tf.square(self.critics(features, other) - (value - distance)[:, None])
        miss = tf.reduce_sum(tf.square(self.policy(features, 0.0)[0] - shown), axis=1)
        return Loss(miss + 0.5 * tf.reduce_sum(errors, axis=1), weight=batch.weight)

    def _make_critics(self, network: SubNetwork) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        """From features and actions to two estimates `[B, 2]` of their value."""
        critics = [
            chain(
                network.hidden(f"{q}/hidden", self.settings.layer_norm),
                network.head(f"{q}/value", 1, gain=0.1),
            )
            for q in ("q1", "q2")
        ]

        def values(features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
            inputs = tf.concat([features, action], axis=1)
            return tf.concat([critic(inputs) for critic in critics], axis=1)

        return values


def squashed_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor | float, reach: np.ndarray
) -> tuple[tf.Tensor, tf.Tensor]:
    """a = reach tanh(u) with u = (mean + std noise) / reach, and its log density.

    log(1 - tanh(u)^2) is taken as 2 (ln 2 - u - softplus(-2u)), which stays finite at the bounds.
    """
    u = (mean + tf.exp(log_std) * noise) / reach
    log_normal = -0.5 * tf.square(noise) - log_std - 0.5 * math.log(2.0 * math.pi)
    log_slope = 2.0 * (math.log(2.0) - u - tf.nn.softplus(-2.0 * u))
    return reach * tf.tanh(u), tf.reduce_sum(log_normal - log_slope, axis=1)
