"""Sub-networks: named Keras layers that share a gradient tape and an optimizer."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import keras
import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.networks.dense import Dense, through
from rlapp.core.seeds import derive_seed
from rlapp.errors import UsageError

Forward: TypeAlias = Callable[[tf.Tensor], tf.Tensor]
_HIDDEN_GAIN = math.sqrt(2.0)
_FIRST_BIAS = 0.2


class SubNetwork:
    """Makes layers with the run's seed and precision, and names their variables for good."""

    def __init__(self, name: str, config: Config, follows: "SubNetwork | None" = None) -> None:
        self.name = name
        self._follows = follows
        self.layers: dict[str, keras.Layer] = {}
        self._config = config
        precision = config.optimizer.precision
        self.dtype_policy = precision if precision == "float32" else f"mixed_{precision}"

    def add(self, name: str, layer: keras.Layer) -> Any:
        if self.layers.setdefault(name, layer) is not layer:
            raise UsageError(f"The sub-network `{self.name}` has two layers named `{name}`.")
        return layer

    def seed(self, name: str) -> int:
        owner = (self._follows or self).name
        return derive_seed(self._config.seed, f"weights/{owner}/{name}", bits=30)

    def initializer(self, name: str, gain: float = _HIDDEN_GAIN) -> keras.Initializer:
        if gain == 0.0:
            return keras.initializers.Zeros()
        return keras.initializers.Orthogonal(gain, seed=self.seed(name))

    def dense(
        self, name: str, units: int, activation: str | None = None, gain: float = _HIDDEN_GAIN
    ) -> Forward:
        initializer = self.initializer(name, gain)
        layer = Dense(units, activation, kernel_initializer=initializer, dtype=self.dtype_policy)
        return self.add(name, layer)

    def conv(
        self,
        name: str,
        filters: int,
        size: int,
        stride: int = 1,
        padding: str = "same",
        activation: str | None = "relu",
        gain: float = _HIDDEN_GAIN,
    ) -> Forward:
        layer = keras.layers.Conv2D(
            filters,
            size,
            stride,
            padding,
            data_format="channels_last",
            activation=activation,
            kernel_initializer=self.initializer(name, gain),
            dtype=self.dtype_policy,
        )
        return self.add(name, layer)

    def residual_blocks(self, name: str, gain: float = _HIDDEN_GAIN) -> Forward:
        """`network.blocks` blocks on a map of `network.channels`. `gain` ends each branch."""
        settings = self._config.network

        def block(index: int) -> Forward:
            first = self.conv(f"{name}{index}a", settings.channels, 3)
            second = self.conv(f"{name}{index}b", settings.channels, 3, activation=None, gain=gain)
            return lambda x: tf.nn.relu(x + second(first(x)))

        return chain(*map(block, range(settings.blocks)))

    def hidden(self, name: str, layer_norm: bool = False) -> Forward:
        """The dense layers that `network.hidden` asks for.

        With `layer_norm`, each is scaled to a root mean square of 1 before its activation.
        """
        settings, steps = self._config.network, []
        for index, units in enumerate(settings.hidden):
            steps.append(self.dense(f"{name}{index}", units, settings.activation))
            self.layers[f"{name}{index}"].normalized = layer_norm
            if not index:  # Inputs that never change are all 0, where a ReLU passes no gradient.
                spread = _FIRST_BIAS * (settings.activation != "tanh")
                bias = keras.initializers.RandomUniform(-spread, spread, self.seed(f"{name}/bias"))
                self.layers[f"{name}{index}"].bias_initializer = bias
        return chain(*steps)

    def head(self, name: str, units: int, gain: float) -> Forward:
        """A linear output, in float32 at any precision: losses need it."""
        return chain(self.dense(name, units, gain=gain), lambda x: tf.cast(x, tf.float32))

    def variable(self, name: str, initial: tf.Tensor | float) -> tf.Variable:
        """A trained variable that belongs to no layer, such as a temperature."""
        group, _, last = name.rpartition("/")
        holder = self.add(group or name, keras.Layer())
        weight = holder.add_weight(tf.convert_to_tensor(initial).shape, "zeros", name=last)
        weight.assign(initial)
        return weight.value

    def follow(self, rate: float | tf.Tensor) -> None:
        """If this is a target network, moves it `rate` of the way to the one that it follows."""
        if self._follows is not None:
            followed = self._follows.state()
            for name, variable in self.state().items():
                variable.assign_add(rate * (followed[name] - variable))

    def penalties(self) -> list[tf.Tensor]:
        """What Keras's regularisers ask to add to a loss, after a forward pass."""
        graph = tf.compat.v1.get_default_graph()
        losses = (loss for layer in self.layers.values() for loss in layer.losses)
        # A layer remembers its latest call, which may have been in another loss.
        own = (loss for loss in losses if getattr(loss, "graph", graph) is graph)
        return [tf.cast(tf.reduce_sum(loss), tf.float32) for loss in own]

    def require_built(self) -> None:
        for name, layer in self.layers.items():
            if not (layer.built or layer.weights):
                raise UsageError(
                    f"The layer `{name}` of the sub-network `{self.name}` has no weights yet. "
                    "Call each network once in `__init__`, on `self.blank_observation()`."
                )

    @property
    def trainable(self) -> dict[str, tf.Variable]:
        return self._variables(trainable_only=True)

    def state(self) -> dict[str, tf.Variable]:
        return self._variables(trainable_only=False)

    def _variables(self, trainable_only: bool) -> dict[str, tf.Variable]:
        found = {}
        for layer_name, layer in self.layers.items():
            names = [weight.name for weight in layer.weights]
            # A user's encoder has many kernels; Keras's own paths differ between processes.
            numbered = len(set(names)) < len(names)
            for index, weight in enumerate(layer.weights):
                if weight.trainable or not trainable_only:
                    name = f"{index}.{weight.name}" if numbered else weight.name
                    found[f"{layer_name}/{name}"] = weight.value
        return found


class _Chain:
    __slots__ = ("steps",)  # As with a function, what it holds is no part of an agent's state.

    def __init__(self, steps: list[Forward]) -> None:
        self.steps = steps

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for is_dense, steps in itertools.groupby(self.steps, lambda step: type(step) is Dense):
            if is_dense:
                x = through(cast(list[Dense], list(steps)), x)
            else:
                for step in steps:
                    x = step(x)
        return x


def chain(*steps: Forward) -> Forward:
    """The steps in turn. Dense layers that follow each other are updated as one stack."""
    return _Chain([x for step in steps for x in (step.steps if type(step) is _Chain else [step])])


def flattened(x: tf.Tensor) -> tf.Tensor:
    """`[B, ...]` as float32 `[B, F]`."""
    return tf.reshape(tf.cast(x, tf.float32), [-1, math.prod(x.shape[1:])])
