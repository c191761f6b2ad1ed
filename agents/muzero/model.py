"""MuZero's three sub-networks: representation h, dynamics g and prediction f."""

import tensorflow as tf

from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.parts import (
    Agent,
    Tensors,
    chain,
)

_ACTION_GAIN = 4.0  # One entry must be heard beside a state of many unit-variance entries.


class Model:
    """States are vectors `[B, S]`, also for images, so a simulation costs a few dense layers."""

    def __init__(self, agent: Agent) -> None:
        settings: MuZeroSettings = agent.settings
        h, g, f = map(agent.add_network, ("representation", "dynamics", "prediction"))
        self.num_actions = agent.description.mask_size
        self._encode = agent.make_encoder(h)
        self._represent = chain(h.hidden("hidden"), h.head("state", settings.state_size, gain=1.0))
        self._transition_hidden = g.hidden("hidden")
        self._state_change = g.head("state", settings.state_size, gain=1.0)
        # Heads start at zero: values and rewards of 0 and a uniform prior mislead no search.
        self._reward = g.head("reward", 2 * settings.reward_support + 1, gain=0.0)
        self._prediction_hidden = f.hidden("hidden")
        self._policy = f.head("policy", self.num_actions, gain=0.0)
        self._value = f.head("value", 2 * settings.value_support + 1, gain=0.0)

        state = self.represent(agent.blank_observation())
        self.predict(self.advance(state, tf.zeros([1], tf.int32))[0])

    def represent(self, observation: Tensors) -> tf.Tensor:
        return _normalize(self._represent(self._encode(observation)))

    def advance(self, state: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The next state, and the logits of the reward on the way there."""
        hidden = self._transition_hidden(
            tf.concat([state, tf.one_hot(action, self.num_actions) * _ACTION_GAIN], axis=-1)
        )
        return _normalize(state + self._state_change(hidden)), self._reward(hidden)

    def predict(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of the policy and of the value."""
        hidden = self._prediction_hidden(state)
        return self._policy(hidden), self._value(hidden)


def _normalize(state: tf.Tensor) -> tf.Tensor:
    """Zero mean and unit variance for each sample, so that long unrolls stay in range."""
    centred = state - tf.reduce_mean(state, axis=-1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True)
    return centred * tf.math.rsqrt(variance + 1e-5)
