"""Proximal policy optimisation (Schulman et al., 2017)."""

import math

import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.actor_critic import ActorCritic
from rlapp.core.agent import Agent, Loss, Targets
from rlapp.core.compilation import traced
from rlapp.core.randomness import subkey
from rlapp.core.records import Decision, Tensors, Transition, merge_axes
from rlapp.core.returns import explained_variance, generalized_advantages, linear_scan
from rlapp.core.schedules import decay
from rlapp.core.spaces import MASK, EnvDescription


class PPO(Agent):
    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self.settings = config.ppo
        self.model = ActorCritic(description, config, self.observation_normalizer)
        self.networks = self.model.networks
        self.memory_size = self.model.memory_size
        self.buffer_length = self.settings.rollout_steps
        self.standardize_advantages = self.settings.normalize_advantages
        self._correlate = traced(self._correlate_in_time, xla=True)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Tensors:
        noise = self.model.codec.draw_noise(key, shape)
        for leaf in self.description.actions.leaves:
            if leaf.choices is None and self.settings.noise_correlation:
                noise[leaf.name] = self._correlate(noise[leaf.name])
        return noise

    def act(
        self,
        observation: Tensors,
        memory: tf.Tensor,
        noise: Tensors | None = None,
        progress: tf.Tensor | float = 1.0,
    ) -> Decision:
        return self.model.act(observation, memory, noise)

    def targets(self, steps: Transition) -> Targets:
        value_t, value_tp1 = self.model.rollout_values(steps)
        advantage = generalized_advantages(
            self.reward_normalizer(steps.reward),
            value_t,
            value_tp1,
            steps.terminated,
            steps.truncated,
            self.settings.gamma,
            self.settings.gae_lambda,
        )
        samples = {
            "observation": steps.observation,
            "sample": steps.extras["sample"],
            "log_prob": steps.extras["log_prob"],
            "value": value_t,
            "return": value_t + advantage,
            "advantage": advantage,
        }
        metrics = {"train/explained_variance": explained_variance(value_t, samples["return"])}
        if not self.memory_size:
            return Targets(merge_axes(samples), metrics)
        samples |= {"memory": steps.extras["memory"], "ended": steps.ended}
        return Targets(tf.nest.map_structure(self._as_sequences, samples), metrics)

    def minibatch_order(self, key: tf.Tensor, sample_count: int) -> tf.Tensor:
        samples = tf.range(sample_count)
        shuffles = [
            tf.random.experimental.stateless_shuffle(samples, subkey(key, str(epoch)))
            for epoch in range(self.settings.epochs)
        ]
        return tf.reshape(shuffles, [-1, sample_count // self.settings.minibatches])

    def loss(self, batch: Tensors, progress: tf.Tensor) -> Loss:
        settings = self.settings
        if self.memory_size:
            features = self.model.sequence_features(
                batch["observation"], batch["memory"][:, 0], batch["ended"]
            )
            batch = merge_axes(batch)
        else:
            features, _ = self.model.features(batch["observation"])
        policy = self.model.policy(features, batch["observation"].get(MASK))
        value = self.model.value(features)

        clip_range = settings.clip_range * decay(settings.clip_schedule, progress)
        log_ratio = policy.log_prob(batch["sample"]) - batch["log_prob"]
        ratio = tf.exp(log_ratio)
        clipped_ratio = tf.clip_by_value(ratio, 1.0 - clip_range, 1.0 + clip_range)
        policy_loss = -tf.minimum(ratio * batch["advantage"], clipped_ratio * batch["advantage"])

        value_loss = tf.square(value - batch["return"])
        if limit := settings.value_clip_range:
            clipped_value = batch["value"] + tf.clip_by_value(value - batch["value"], -limit, limit)
            value_loss = tf.maximum(value_loss, tf.square(clipped_value - batch["return"]))

        entropy = policy.entropy()
        total = policy_loss + settings.value_weight * value_loss
        if settings.entropy_weight:
            total -= settings.entropy_weight * entropy
        return Loss(
            total,
            {
                "policy_gradient_loss": policy_loss,
                "value_loss": value_loss,
                "entropy_loss": -entropy,
                "approx_kl": ratio - 1.0 - log_ratio,
                "clip_fraction": tf.cast(ratio != clipped_ratio, tf.float32),
                "clip_range": clip_range,
            },
        )

    def ends_update(self, metrics: Tensors) -> tf.Tensor | None:
        if not self.settings.target_kl:
            return None
        return metrics["approx_kl"] > 1.5 * self.settings.target_kl

    def _as_sequences(self, x: tf.Tensor) -> tf.Tensor:
        """`[T, B, ...]` as `[N, L, ...]`: the longest sequences that fill equal minibatches."""
        steps, envs, *rest = x.shape
        pieces = self.settings.minibatches // math.gcd(envs, self.settings.minibatches)
        by_env = tf.transpose(x, [1, 0, *range(2, x.shape.rank)])
        return tf.reshape(by_env, [envs * pieces, steps // pieces, *rest])

    def _correlate_in_time(self, normal: tf.Tensor) -> tf.Tensor:
        """A first-order autoregression whose every step is still standard normal."""
        rho = self.settings.noise_correlation
        shocks = tf.concat([normal[:1], math.sqrt(1.0 - rho**2) * normal[1:]], axis=0)
        return linear_scan(shocks, tf.fill(normal.shape[:1], rho), tf.zeros_like(normal[0]))
