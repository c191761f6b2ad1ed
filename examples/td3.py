"""TD3 (Fujimoto et al., 2018), as an agent of your own. Copy this file, and in its folder run:

rlapp train Pendulum-v1 --agent td3:TD3 --steps 30k
"""

from collections.abc import Callable
from typing import ClassVar

import tensorflow as tf

from rlapp import parts
from rlapp.parts import Decision, Loss, Nest, Stage, Tensors, Transition


class TD3Settings(parts.ReplaySettings):
    """The `[td3]` table. It inherits `gamma`, `batch_size`, `replay_size` and the like."""

    learning_rate: parts.Positive = 1e-3
    """Peak learning rate of the actor and the critics."""
    tau: parts.Fraction = 0.005
    """How far the target networks move at each of the actor's steps."""
    policy_delay: parts.PositiveCount = 2
    """Steps of the critics for each step of the actor."""
    exploration_noise: parts.NonNegative = 0.1
    """Deviation of the noise on actions, whose bounds are scaled to 1."""
    target_noise: parts.NonNegative = 0.2
    """Deviation of the noise on the target's actions."""
    target_noise_clip: parts.NonNegative = 0.5
    """Limit on that noise."""

    actions = "continuous"
    defaults: ClassVar = {
        "steps": 100_000,
        "num_envs": 4,
        "network.hidden": [128, 128],
        "network.activation": "relu",
        "optimizer.max_grad_norm": 0,
        "optimizer.epsilon": 1e-7,
    }
    tuning: ClassVar = {
        "learning_rate": parts.Range(1e-4, 3e-3, log=True),
        "exploration_noise": parts.Range(0.05, 0.5),
        "gamma": [0.98, 0.99, 0.995],
    }


class TD3(parts.Agent):
    Settings = TD3Settings
    settings: TD3Settings

    def __init__(self, description: parts.EnvDescription, config: parts.Config) -> None:
        super().__init__(description, config)
        self.action_size = description.continuous_size
        actor, critic = self.add_network("actor"), self.add_network("critic")
        self.actor = self.make_actor(actor)
        self.critics = self.make_critics(critic)
        self.target_actor = self.make_actor(self.add_target(actor))
        self.target_critics = self.make_critics(self.add_target(critic))

        blank = self.blank_observation()  # Layers make their weights at their first call.
        self.critics(blank, self.actor(blank))
        self.target_critics(blank, self.target_actor(blank))

    def make_actor(self, network: parts.SubNetwork) -> Callable:
        """From observations to actions `[B, A]` in [-1, 1]."""
        head = network.head("action", self.action_size, gain=0.01)
        return parts.chain(self.make_encoder(network), network.hidden("hidden"), head, tf.tanh)

    def make_critics(self, network: parts.SubNetwork) -> Callable:
        """From observations and actions to two estimates `[B, 2]` of their value."""
        encode = self.make_encoder(network)
        twins = [
            parts.chain(network.hidden(f"{q}/hidden"), network.head(f"{q}/value", 1, gain=1.0))
            for q in ("q1", "q2")
        ]

        def values(observation: Tensors, action: tf.Tensor) -> tf.Tensor:
            features = tf.concat([encode(observation), action], axis=-1)
            return tf.concat([twin(features) for twin in twins], axis=-1)

        return values

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> tf.Tensor:
        return tf.random.stateless_normal([*shape, self.action_size], key)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        action = self.actor(observation)
        if noise is not None:
            # Until learning starts, wide noise fills the replay with all kinds of action.
            warming_up = progress * self.config.steps < self.settings.learning_starts
            action += noise * tf.where(warming_up, 1.0, self.settings.exploration_noise)
        return Decision({"continuous": tf.clip_by_value(action, -1.0, 1.0)})

    def explain(self, observation: Tensors, carry: Nest) -> parts.Estimates:
        action = self.actor(observation)
        return parts.Estimates(value=self.critics(observation, action)[:, 0], mean=action)

    def draw_loss_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> tf.Tensor:
        limit = self.settings.target_noise_clip
        noise = self.settings.target_noise * self.draw_noise(key, shape)
        return tf.clip_by_value(noise, -limit, limit)

    def stages(self) -> list[Stage]:
        return [
            Stage(self.critic_loss, trains=["critic"]),
            Stage(
                self.actor_loss,
                trains=["actor"],
                period=self.settings.policy_delay,
                after=lambda: self.update_targets(self.settings.tau),
            ),
        ]

    def critic_loss(self, batch: Transition, noise: tf.Tensor, progress: tf.Tensor) -> Loss:
        """Pulls both critics toward r + gamma min Q'(s', a'), with noise on a' = pi'(s')."""
        next_action = tf.clip_by_value(self.target_actor(batch.next_observation) + noise, -1.0, 1.0)
        next_value = tf.reduce_min(self.target_critics(batch.next_observation, next_action), axis=1)
        discount = tf.where(batch.terminated, 0.0, self.settings.gamma)  # A time limit keeps it.
        target = self.reward_normalizer(batch.reward) + discount * next_value
        values = self.critics(batch.observation, batch.action["continuous"])
        errors = values - tf.stop_gradient(target)[:, None]
        metrics = {"value": values[:, 0], "value_target": target}
        return Loss(tf.reduce_sum(tf.square(errors), axis=1), metrics)

    def actor_loss(self, batch: Transition, noise: tf.Tensor, progress: tf.Tensor) -> Loss:
        """Raises Q1(s, pi(s)). The gradient passes through the critic, and leaves it alone."""
        return Loss(-self.critics(batch.observation, self.actor(batch.observation))[:, 0])
