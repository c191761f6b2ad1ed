"""DQN (Mnih et al., 2015), with double Q-learning and a dueling head."""

import tensorflow as tf

from rlapp.agents.dqn.settings import DQNSettings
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
    QNetwork,
    Stage,
    Tensors,
    epsilon_at,
)


class DQN(OffPolicyAgent):
    Settings = DQNSettings
    settings: DQNSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        network = self.add_network("q")
        self.network = QNetwork(self, network, self.settings.layer_norm)
        self.target_network = QNetwork(self, self.add_target(network), self.settings.layer_norm)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self.network.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        decision = self.network.act(observation, carry, noise, self.epsilon(progress))
        extras = {"explored": decision.extras["explored"], **self.network.memory.extras(carry)}
        return decision._replace(extras=extras)

    def epsilon(self, progress: tf.Tensor) -> tf.Tensor:
        return epsilon_at(progress, self.settings.exploration_fraction, self.settings.final_epsilon)

    def stages(self) -> list[Stage]:
        return [
            Stage(self.loss, trains=["q"], after=lambda: self.update_targets(self.settings.tau))
        ]

    def loss(self, batch: Batch, noise: Nest, progress: tf.Tensor) -> Loss:
        """The Huber loss: square within 1 of the target, and linear beyond."""
        batch = batch.flat()
        value, target = self.value_and_target(batch)
        error = tf.abs(value - target)
        near = tf.minimum(error, 1.0)
        huber = 0.5 * tf.square(near) + error - near
        metrics = {"value": value, "value_target": target, "epsilon": self.epsilon(progress)}
        return Loss(batch.weight * huber, metrics, batch.is_real)

    def value_and_target(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Q(s, a), and r + gamma Q'(s', argmax Q(s', .)) over the actions that are legal in s'."""
        online, target = self.network, self.target_network
        features, following = online.memory.of_batch(batch)
        best = online.best(online.outputs(following), batch.next_observation)
        ahead = target.value(target.outputs(target.memory.of_batch(batch)[1]), best)
        value = online.value(online.outputs(features), batch.action["discrete"])
        return value, tf.stop_gradient(batch.reward + batch.discount * ahead)

    def td_error(self, batch: Batch) -> tf.Tensor:
        return tf.subtract(*self.value_and_target(batch))

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        return self.network.explain(observation, carry, self.epsilon(tf.ones([])))

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        return self.network.cloning_loss(batch)

    def demonstration_extras(self, steps: Demonstration) -> Tensors:
        return {"explored": tf.zeros_like(steps.terminated), **super().demonstration_extras(steps)}
