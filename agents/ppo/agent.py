"""Proximal policy optimisation (Schulman et al., 2017)."""

import math

import tensorflow as tf

from rlapp.agents.ppo.settings import PPOSettings
from rlapp.parts import (
    MASK,
    ActorCritic,
    Agent,
    Config,
    Decision,
    Demonstration,
    EnvDescription,
    Estimates,
    Loss,
    Nest,
    Stage,
    Targets,
    Tensors,
    Transition,
    decay,
    explained_variance,
    generalized_advantages,
    linear_scan,
    shuffled_minibatches,
    traced,
)


class PPO(Agent):
    Settings = PPOSettings
    settings: PPOSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self.model = ActorCritic(self)
        self.standardize_advantages = self.settings.normalize_advantages
        self._correlate = traced(self._correlate_in_time, xla=True)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        noise = self.model.draw_noise(key, shape)
        if "continuous" in noise and self.settings.noise_correlation:
            noise["continuous"] = self._correlate(noise["continuous"])
        return noise

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        return self.model.act(observation, carry, noise)

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        return self.model.explain(observation, carry)

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        return self.model.cloning_loss(batch)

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
            "action": steps.action,
            "log_prob": steps.extras["log_prob"],
            "value": value_t,
            "return": value_t + advantage,
            "advantage": advantage,
        }
        if tf.is_tensor(steps.weight):
            samples["weight"] = steps.weight
        metrics = {"train/explained_variance": explained_variance(value_t, samples["return"])}
        return Targets(self.model.memory.cut(samples, steps, self.settings.minibatches), metrics)

    def minibatch_order(self, key: tf.Tensor, sample_count: int) -> tf.Tensor:
        settings = self.settings
        return shuffled_minibatches(key, sample_count, settings.epochs, settings.minibatches)

    def stages(self) -> list[Stage]:
        stop = self._has_moved_too_far if self.settings.target_kl else None
        return [Stage(self.loss, trains=self.networks, ends_update=stop)]

    def loss(self, batch: Tensors, noise: Nest, progress: tf.Tensor) -> Loss:
        settings = self.settings
        features, batch = self.model.memory.of_samples(batch)
        policy = self.model.policy(features, batch["observation"].get(MASK))
        value = self.model.value(features, batch["observation"])

        clip_range = settings.clip_range * decay(settings.clip_schedule, progress)
        log_ratio = policy.log_prob(batch["action"]) - batch["log_prob"]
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
            batch.get("weight"),
        )

    def _has_moved_too_far(self, metrics: Tensors) -> tf.Tensor:
        return metrics["approx_kl"] > 1.5 * self.settings.target_kl

    def _correlate_in_time(self, normal: tf.Tensor) -> tf.Tensor:
        """A first-order autoregression whose every step is still standard normal."""
        rho = self.settings.noise_correlation
        shocks = tf.concat([normal[:1], math.sqrt(1.0 - rho**2) * normal[1:]], axis=0)
        return linear_scan(shocks, tf.fill(normal.shape[:1], rho), tf.zeros_like(normal[0]))
