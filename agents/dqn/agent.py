"""DQN (Mnih et al., 2015), with double Q-learning and a dueling head.

An action of several elements has one advantage for each choice of each, and its value is their sum,
so the best action is found element by element.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from rlapp.agents.dqn.settings import DQNSettings
from rlapp.parts import (
    MASK,
    Batch,
    Config,
    Decision,
    Demonstration,
    EnvDescription,
    Estimates,
    Loss,
    Nest,
    OffPolicyAgent,
    PolicyHead,
    Stage,
    SubNetwork,
    Tensors,
    chain,
    subkey,
)

_CLONING_TEMPERATURE = 0.1  # About how far a cloned action's value rises above the others'.


class DQN(OffPolicyAgent):
    Settings = DQNSettings
    settings: DQNSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self._head = PolicyHead(description)
        network = self.add_network("q")
        self.network = self._make_network(network)
        self.target_network = self._make_network(self.add_target(network))

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        elements = len(self.description.choices)
        uniform = tf.random.stateless_uniform([*shape, elements], subkey(key, "explore"))
        return uniform, self._head.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        """Each element is a uniform legal choice with the chance epsilon, and else the best."""
        outputs = self.network(observation)
        action = best = self._best(outputs, observation)
        if noise is not None:
            uniform, draws = noise
            random = self._best(tf.zeros_like(outputs), observation, draws)
            action = tf.where(uniform < self.epsilon(progress), random, best)
        return Decision({"discrete": action}, extras={"explored": tf.reduce_any(action != best, 1)})

    def epsilon(self, progress: tf.Tensor) -> tf.Tensor:
        span, final = self.settings.exploration_fraction, self.settings.final_epsilon
        return final + (1.0 - final) * (tf.nn.relu(1.0 - progress / span) if span else 0.0)

    def stages(self) -> list[Stage]:
        return [
            Stage(self.loss, trains=["q"], after=lambda: self.update_targets(self.settings.tau))
        ]

    def loss(self, batch: Batch, noise: Nest, progress: tf.Tensor) -> Loss:
        """The Huber loss: square within 1 of the target, and linear beyond."""
        value = self.value(self.network(batch.observation), batch.action["discrete"])
        target = tf.stop_gradient(self.target(batch))
        error = tf.abs(value - target)
        near = tf.minimum(error, 1.0)
        huber = 0.5 * tf.square(near) + error - near
        metrics = {"value": value, "value_target": target, "epsilon": self.epsilon(progress)}
        return Loss(batch.weight * huber, metrics)

    def target(self, batch: Batch) -> tf.Tensor:
        """r + gamma Q'(s', argmax Q(s', .)), over the actions that are legal in s'."""
        following = batch.next_observation
        action = self._best(self.network(following), following)
        return batch.reward + batch.discount * self.value(self.target_network(following), action)

    def td_error(self, batch: Batch) -> tf.Tensor:
        value = self.value(self.network(batch.observation), batch.action["discrete"])
        return value - self.target(batch)

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        """A choice's Q-value is that of taking it, with the best choice of every other element."""
        outputs = self.network(observation)
        best, choices = self._best(outputs, observation), self.description.choices.tolist()
        value, q_values = self.value(outputs, best), []
        for index, advantages in enumerate(tf.split(outputs[:, 1:], choices, axis=1)):
            of_best = tf.gather(advantages, best[:, index, None], batch_dims=1)
            q_values.append(value[:, None] + (advantages - of_best))
        probabilities = self._head.smoothed(best, observation.get(MASK), self.epsilon(tf.ones([])))
        return Estimates(probabilities, value, tf.concat(q_values, 1))

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        """The action is worth the return that followed it, and the others less."""
        outputs, mask = self.network(batch.observation), batch.observation.get(MASK)
        softened = self._head.distribution(outputs[:, 1:] / _CLONING_TEMPERATURE, None, mask)
        error = self.value(outputs, batch.action["discrete"]) - self.reward_normalizer(batch.value)
        return Loss(tf.square(error) - softened.log_prob(batch.action))

    def demonstration_extras(self, steps: Demonstration) -> Tensors:
        return {"explored": tf.zeros_like(steps.terminated)}

    def value(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Q = V + the sum over elements of A(choice) - mean A, for actions `[B, E]`."""
        choices = self.description.choices
        element = np.repeat(np.arange(len(choices)), choices)
        choice = np.concatenate([np.arange(count) for count in choices])
        taken = tf.cast(tf.gather(action, element, axis=1) == choice, tf.float32)
        centred = taken - (1.0 / choices[element]).astype(np.float32)
        return outputs[:, 0] + tf.reduce_sum(centred * outputs[:, 1:], axis=1)

    def _best(self, outputs: tf.Tensor, observation: Tensors, noise: Nest = None) -> tf.Tensor:
        legal = self._head.acting_distribution(outputs[:, 1:], None, observation.get(MASK))
        return legal.sample(noise)["discrete"]

    def _make_network(self, network: SubNetwork) -> Callable[[Tensors], tf.Tensor]:
        """From observations to `[B, 1 + choices]`: the state's value, and then the advantages."""
        forward = chain(
            self.make_encoder(network),
            network.hidden("hidden", self.settings.layer_norm),
            network.head("values", 1 + self.description.mask_size, gain=0.01),
        )
        forward(self.blank_observation())  # Layers make their weights at their first call.
        return forward
