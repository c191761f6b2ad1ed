"""The network of the agents that learn the values of discrete actions, with a dueling head.

An action of several elements has one advantage for each choice of each, and its value is their sum,
so the best action is found element by element.
"""

import numpy as np
import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.networks.distributions import PolicyHead
from rlapp.core.networks.subnetwork import SubNetwork
from rlapp.core.randomness import subkey
from rlapp.core.records import Decision, Demonstration, Estimates, Nest, Tensors
from rlapp.core.update.stages import Loss
from rlapp.spaces.description import MASK

_CLONING_TEMPERATURE = 0.1  # About how far a cloned action's value rises above the others'.


class QNetwork:
    def __init__(self, agent: Agent, network: SubNetwork, layer_norm: bool = True) -> None:
        self._head, self._choices = PolicyHead(agent.description), agent.description.choices
        self._normalize_reward = agent.reward_normalizer
        self.memory = agent.make_memory(network)
        # From features to `[B, 1 + choices]`: the state's value, and then the advantages.
        body = network.hidden("hidden", layer_norm)
        self.outputs = agent.make_head(network, body, "values", gain=0.01, leading=1)
        self(agent.blank_observation())  # Layers make their weights at their first call.

    def __call__(self, observation: Tensors, carry: Nest = ()) -> tf.Tensor:
        return self.outputs(self.memory(observation, carry))

    def value(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Q = V + the sum over elements of A(choice) - mean A, for actions `[B, E]`."""
        choices = self._choices
        if outputs.shape[1] is None:  # An export that picks from any number of rows.
            taken = tf.gather(outputs[:, 1:], action[:, 0], batch_dims=1)
            return outputs[:, 0] + taken - tf.reduce_mean(outputs[:, 1:], axis=1)
        element = np.repeat(np.arange(len(choices)), choices)
        choice = np.concatenate([np.arange(count) for count in choices])
        taken = tf.cast(tf.gather(action, element, axis=1) == choice, tf.float32)
        centred = taken - (1.0 / choices[element]).astype(np.float32)
        return outputs[:, 0] + tf.reduce_sum(centred * outputs[:, 1:], axis=1)

    def best(self, outputs: tf.Tensor, observation: Tensors, noise: Nest = None) -> tf.Tensor:
        """`[B, E]`, among the legal actions."""
        legal = self._head.acting_distribution(outputs[:, 1:], None, observation.get(MASK))
        return legal.sample(noise)["discrete"]

    def best_value(self, features: tf.Tensor, observation: Tensors) -> tf.Tensor:
        outputs = self.outputs(features)
        return self.value(outputs, self.best(outputs, observation))

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        uniform = tf.random.stateless_uniform([*shape, len(self._choices)], subkey(key, "explore"))
        return uniform, self._head.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, epsilon: tf.Tensor) -> Decision:
        """Each element is a uniform legal choice with the chance `epsilon`, and else the best.

        The extras say whether it `explored`, and the best action's `value`.
        """
        features = self.memory(observation, carry)
        outputs = self.outputs(features)
        chosen = best = self.best(outputs, observation)
        if noise is not None:
            uniform, draws = noise
            random = self.best(tf.zeros_like(outputs), observation, draws)
            chosen = tf.where(uniform < epsilon, random, best)
        action = {"discrete": chosen}
        extras = {"explored": tf.reduce_any(chosen != best, 1), "value": self.value(outputs, best)}
        return Decision(action, self.memory.carry_after(features, action), extras)

    def explain(self, observation: Tensors, carry: Nest, epsilon: tf.Tensor) -> Estimates:
        """A choice's Q-value is that of taking it, with the best choice of every other element."""
        outputs = self(observation, carry)
        best = self.best(outputs, observation)
        value, q_values = self.value(outputs, best), []
        for index, advantages in enumerate(tf.split(outputs[:, 1:], self._choices.tolist(), 1)):
            of_best = tf.gather(advantages, best[:, index, None], batch_dims=1)
            q_values.append(value[:, None] + (advantages - of_best))
        probabilities = self._head.smoothed(best, observation.get(MASK), epsilon)
        return Estimates(probabilities, value, tf.concat(q_values, 1))

    def cloning_loss(self, batch: Demonstration) -> Loss:
        """The action is worth the return that followed it, and the others less."""
        features, batch = self.memory.of_demonstration(batch)
        outputs, mask = self.outputs(features), batch.observation.get(MASK)
        softened = self._head.distribution(outputs[:, 1:] / _CLONING_TEMPERATURE, None, mask)
        error = self.value(outputs, batch.action["discrete"]) - self._normalize_reward(batch.value)
        return Loss(tf.square(error) - softened.log_prob(batch.action), weight=batch.weight)


def epsilon_at(progress: tf.Tensor, span: float, final: float) -> tf.Tensor:
    """The chance of a random action: from 1 down to `final` over the share `span` of the run."""
    return final + (1.0 - final) * (tf.nn.relu(1.0 - progress / span) if span else 0.0)
