"""One sub-network's optimizer, run on all its parameters as a single flat vector."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from rlapp.configs.schema import Config, SubNetworkOptimizer
from rlapp.core.networks.subnetwork import SubNetwork
from rlapp.core.tensorflow_private import is_tracing_for_xla, optimization_barrier
from rlapp.core.update.pruning import magnitude_mask

_MOST_FUSED = 2**14
_ADAMW_WEIGHT_DECAY = 0.01


def flatten(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    vectors = [tf.reshape(part, [-1]) for part in parts]
    if is_tracing_for_xla() and sum(x.shape[0] for x in vectors) > _MOST_FUSED:
        # Fused with what makes its parts and split over CPU threads, the join takes milliseconds.
        vectors = [optimization_barrier(x) for x in vectors]
    return tf.concat(vectors, axis=0)


class FlatOptimizer:
    """A Keras optimizer on one vector: a few large kernels in place of many tiny ones."""

    def __init__(self, network: SubNetwork, config: Config) -> None:
        self.variables = network.trainable
        self.penalties = network.penalties
        self._sizes = [variable.shape.num_elements() for variable in self.variables.values()]
        self.size = sum(self._sizes)
        own = config.optimizer.networks.get(network.name, SubNetworkOptimizer())
        shared_rate = config.agent_settings.learning_rate
        self._peak_rate = shared_rate if own.learning_rate is None else own.learning_rate
        # The rule moves this from zero, so that the weights themselves need no joining.
        self._change = keras.Variable(tf.zeros([self.size]), name="change")
        self._optimizer = _make_optimizer(config, own, self._peak_rate)
        self._optimizer.build([self._change])
        self._decay = _weight_decay(config, own)
        self._kept = {
            name: tf.Variable(tf.ones_like(variable), trainable=False)
            for name, variable in self.variables.items()
            if config.pruning.sparsity and name.endswith("kernel")
        }

    def begin_update(self, rate_factor: tf.Tensor) -> None:
        self._optimizer.learning_rate.assign(self._peak_rate * rate_factor)

    def prune(self, sparsity: tf.Tensor) -> None:
        """From now on, holds the smallest `sparsity` of each kernel at zero."""
        for name, kept in self._kept.items():
            kept.assign(magnitude_mask(self.variables[name], sparsity))

    def step(self, gradient: tf.Tensor) -> None:
        self._change.assign(tf.zeros_like(gradient))
        self._optimizer.apply([gradient], [self._change])
        for name, change in self.split(self._change.value).items():
            value = variable = self.variables[name]
            if self._decay and _decays(name, variable):
                value = value - value * self._decay * self._optimizer.learning_rate
            value = value + change
            variable.assign(value * self._kept[name] if name in self._kept else value)
        self._change.assign(tf.zeros_like(gradient))  # XLA then never stores it.

    def split(self, flat: tf.Tensor) -> dict[str, tf.Tensor]:
        """A flat vector, in the variables' names and shapes."""
        parts = zip(self.variables.items(), tf.split(flat, self._sizes), strict=True)
        return {name: tf.reshape(part, variable.shape) for (name, variable), part in parts}

    def state(self) -> dict[str, tf.Variable]:
        """The step count, and the moments in the order in which the rule defines them."""
        moments = [v for v in self._optimizer.variables if v.shape == self._change.shape]
        numbered = {f"moment{index}": moment.value for index, moment in enumerate(moments)}
        return {"steps": self._optimizer.iterations.value, **numbered}


def _decays(name: str, variable: tf.Variable) -> bool:
    """Kernels and embeddings do. Biases, gains, `log_std` and temperatures do not."""
    return variable.shape.rank >= 2 and not name.endswith(("bias", "beta", "gamma"))


def _weight_decay(config: Config, own: SubNetworkOptimizer) -> float:
    decay = config.optimizer.weight_decay if own.weight_decay is None else own.weight_decay
    if decay is None:
        return _ADAMW_WEIGHT_DECAY if (own.name or config.optimizer.name) == "adamw" else 0.0
    return decay


def _make_optimizer(config: Config, own: SubNetworkOptimizer, rate: float) -> keras.Optimizer:
    """Without weight decay, which Keras would apply to the whole vector."""
    settings = config.optimizer
    name = own.name or settings.name
    if name == "sgd":
        return keras.optimizers.SGD(rate, momentum=settings.momentum)
    if name == "rmsprop":
        # Keras adds its epsilon under the square root.
        return keras.optimizers.RMSprop(
            rate, rho=0.99, momentum=settings.momentum, epsilon=settings.epsilon**2
        )
    return keras.optimizers.Adam(rate, epsilon=settings.epsilon)
