"""REINFORCE (Williams, 1992), with an optional learned baseline.

Every step is learned from exactly once. A step whose episode ends within its rollout is used at
once. Any other waits for one more rollout, and is then used whether or not its episode has ended:
if it has not, its return stops there and bootstraps from the baseline.
"""

import tensorflow as tf

from rlapp.agents.reinforce.settings import ReinforceSettings
from rlapp.parts import (
    MASK,
    ActorCritic,
    Agent,
    Buffer,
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
    discounted_returns,
)

_LARGEST_IMPORTANCE_WEIGHT = 2.0


class Reinforce(Agent):
    Settings = ReinforceSettings
    settings: ReinforceSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self.model = ActorCritic(self, with_critic=self.settings.baseline)
        self.standardize_advantages = self.settings.normalize_advantages

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self.model.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        return self.model.act(observation, carry, noise)

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        return self.model.explain(observation, carry)

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        return self.model.cloning_loss(batch)

    def read(self, buffer: Buffer, key: tf.Tensor) -> tuple[Transition, tf.Tensor]:
        return buffer.latest(buffer.length), buffer.latest_written(buffer.length)

    def targets(self, steps: tuple[Transition, tf.Tensor]) -> Targets:
        window, written = steps  # [2 T, B]: the rollout before, then the latest
        if self.settings.baseline:
            value_t, value_tp1 = self.model.rollout_values(window)
        else:
            value_t = value_tp1 = tf.zeros_like(window.reward)
        returns = discounted_returns(
            self.reward_normalizer(window.reward),
            value_tp1,
            window.terminated,
            window.truncated,
            self.settings.gamma,
        )
        earlier, latest = (_ends_within(ended) for ended in tf.split(window.ended, 2))
        due = tf.concat([~earlier, latest], axis=0) & written[:, None]
        if tf.is_tensor(window.weight):
            due &= window.weight > 0
        # Before the second rollout, a memory starts afresh after the steps that are not there.
        window = window._replace(truncated=window.truncated | ~written[:, None])
        samples = {
            "observation": window.observation,
            "action": window.action,
            "log_prob": window.extras["log_prob"],
            "return": returns,
            "advantage": returns - value_t,
            "weight": tf.cast(due, tf.float32),
        }
        return Targets(self.model.memory.cut(samples, window))

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, trains=self.networks)]

    def loss(self, batch: Tensors, noise: Nest, progress: tf.Tensor) -> Loss:
        features, batch = self.model.memory.of_samples(batch)
        policy = self.model.policy(features, batch["observation"].get(MASK))
        log_prob, entropy = policy.log_prob(batch["action"]), policy.entropy()
        # A step that waited was taken by the policy of one update ago.
        importance = tf.minimum(tf.exp(log_prob - batch["log_prob"]), _LARGEST_IMPORTANCE_WEIGHT)
        policy_loss = -tf.stop_gradient(importance) * batch["advantage"] * log_prob
        total = policy_loss - self.settings.entropy_weight * entropy
        metrics = {"policy_gradient_loss": policy_loss, "entropy_loss": -entropy}
        if self.settings.baseline:
            value = self.model.value(features)
            metrics |= {"value": value, "value_target": batch["return"]}
            metrics["value_loss"] = tf.square(value - batch["return"])
            total += self.settings.value_weight * metrics["value_loss"]
        return Loss(total, metrics, batch["weight"])


def _ends_within(ended: tf.Tensor) -> tf.Tensor:
    """Whether each step's episode ends within these `[T, B]` steps."""
    time = tf.range(ended.shape[0])[:, None]
    return time <= tf.reduce_max(tf.where(ended, time, -1), axis=0)
