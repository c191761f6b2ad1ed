"""MuZero's sub-networks: representation h, dynamics g and prediction f, and those for chance.

A state is a vector `[B, S]` or a map `[B, rows, columns, channels]`. With chance (Antonoglou et
al., 2022), an action leads to an afterstate, and g takes that and an outcome to the next state.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from rlapp.agents.muzero.actions import GAIN, Choices, Samples
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.parts import Agent, SubNetwork, Tensors, UsageError, chain, flattened

_CAUSE_PLANES, _HEAD_PLANES = 4, 8
# From a state, and an action or outcome `[B, E]`: the next state, and features of the step.
Transition = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class Model:
    def __init__(self, agent: Agent) -> None:
        settings: MuZeroSettings = agent.settings
        description, self._settings = agent.description, settings
        self.actions = (
            Choices(description) if description.is_one_choice else Samples(description, settings)
        )
        h, g, f = map(agent.add_network, ("representation", "dynamics", "prediction"))
        self._represent = self._encoder(agent, h)
        state = self.represent(agent.blank_observation())
        self._shape, values = state.shape[1:], 2 * settings.value_support + 1
        self._transition = self._transition_in(g)
        # Heads start at zero: values and rewards of 0 and a uniform prior mislead no search.
        self._reward = g.head("reward", 2 * settings.reward_support + 1, gain=0.0)
        self._again = g.head("moves_again", 1, gain=0.0) if description.names_turns else None
        self._features = self._reader_in(f)
        self._policy = f.head("policy", self.actions.outputs, gain=0.0)
        self._value = f.head("value", values, gain=0.0)

        cause = self.actions.embed(self.actions.random_codes(tf.zeros([2], tf.int64), (1,)))
        if outcomes := settings.chance_outcomes:
            names = ("afterstate_dynamics", "afterstate_prediction", "outcome_encoder")
            before, chance, encoder = map(agent.add_network, names)
            self._to_afterstate = self._transition_in(before, has_features=False)
            self._chance_features = self._reader_in(chance)
            self._outcomes = chance.head("outcomes", outcomes, gain=0.0)
            self._afterstate_value = chance.head("value", values, gain=0.0)
            self._outcome = chain(self._reader_in(encoder), encoder.head("outcome", outcomes, 1.0))
            self.predict_chance(self.afterstate(state, cause))
            cause = self.encode_outcome(state, state)
        self.predict(self.advance(state, cause)[0])

    def represent(self, observation: Tensors) -> tf.Tensor:
        return _normalize(self._represent(observation))

    def advance(
        self, state: tf.Tensor, cause: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """The next state, the logits of the reward, and the logit `[B]` that the mover goes on."""
        state, features = self._transition(state, cause)
        return state, self._reward(features), self._again(features)[:, 0] if self._again else None

    def predict(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The policy head's outputs, and the logits of the value."""
        features = self._features(state)
        return self._policy(features), self._value(features)

    def afterstate(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._to_afterstate(state, action)[0]

    def predict_chance(self, afterstate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of the outcome and of the value."""
        features = self._chance_features(afterstate)
        return self._outcomes(features), self._afterstate_value(features)

    def encode_outcome(self, afterstate: tf.Tensor, observed: tf.Tensor) -> tf.Tensor:
        """Logits of the outcome that led to the state of the next observation."""
        return self._outcome(tf.concat([afterstate, observed], -1))

    def embed_outcome(self, one_hot: tf.Tensor) -> tf.Tensor:
        return one_hot * GAIN

    def _encoder(self, agent: Agent, network: SubNetwork) -> Callable[[Tensors], tf.Tensor]:
        if self._settings.state == "vector":
            encode, size = agent.make_encoder(network), self._settings.state_size
            return chain(encode, network.hidden("hidden"), network.head("state", size, gain=1.0))
        if encode_map := agent.make_map_encoder(network):
            return chain(encode_map, lambda x: tf.cast(x, tf.float32))
        raise UsageError(
            "muzero.state=map needs a board or an image in the observation, and "
            "network.encoder=auto. Set that, or use muzero.state=vector."
        )

    def _transition_in(self, network: SubNetwork, has_features: bool = True) -> Transition:
        if self._settings.state == "vector":
            hidden, change = network.hidden("hidden"), network.head("state", self._shape[0], 1.0)

            def of_vector(state: tf.Tensor, cause: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                features = hidden(tf.concat([state, cause], axis=-1))
                return _normalize(state + change(features)), features

            return of_vector
        *grid, channels = self._shape
        # Where an action acts is learned, since it may be a cell, a column or neither.
        planes = network.head("cause", math.prod(grid) * _CAUSE_PLANES, gain=2.0)
        mix, back = (
            network.conv("mix", channels, 3),
            network.conv("state", channels, 3, activation=None, gain=1.0),
        )
        read = self._reader_in(network) if has_features else tf.identity

        def of_map(state: tf.Tensor, cause: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            spread = tf.reshape(planes(cause), [-1, *grid, _CAUSE_PLANES])
            change = tf.cast(back(mix(tf.concat([state, spread], axis=-1))), tf.float32)
            state = _normalize(state + change)
            return state, read(state)

        return of_map

    def _reader_in(self, network: SubNetwork) -> Callable[[tf.Tensor], tf.Tensor]:
        """From a state to the features that heads take."""
        if self._settings.state == "vector":
            return network.hidden("hidden")
        return chain(network.conv("planes", _HEAD_PLANES, 1), flattened, network.hidden("hidden"))


def _normalize(state: tf.Tensor) -> tf.Tensor:
    """Zero mean and unit variance for each sample, so that long unrolls stay in range."""
    axes = list(range(1, state.shape.rank))
    centred = state - tf.reduce_mean(state, axis=axes, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), axis=axes, keepdims=True)
    return centred * tf.math.rsqrt(variance + 1e-5)
