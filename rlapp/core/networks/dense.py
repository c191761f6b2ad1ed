"""Dense layers, whose gradients are quick on a CPU: by the native kernel, or else by XLA.

A kernel's gradient is `inputs^T upstream`. XLA's fast matrix kernels take no transposed left side,
so it falls back on slow ones, which take two fifths of a small PPO update. Transposing beforehand
avoids them.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from rlapp.core.networks.dense_kernel import ACTIVATIONS, native_stack
from rlapp.core.tensorflow_private import is_tracing_for_xla, optimization_barrier, with_gradient


class _Update(NamedTuple):
    graph: tf.Graph  # Where its tapes record. They do not reach into a loop or a branch.
    kernel_threads: int


_update = contextvars.ContextVar[_Update | None]("update_in_xla_on_a_cpu", default=None)


@contextlib.contextmanager
def quick_gradients(device: str, kernel_threads: int = 0) -> Iterator[None]:
    """For a forward pass under gradient tapes. It does nothing outside XLA, or on a GPU."""
    applies = tf.DeviceSpec.from_string(device).device_type == "CPU" and is_tracing_for_xla()
    graph = tf.compat.v1.get_default_graph()
    token = _update.set(_Update(graph, kernel_threads) if applies else None)
    try:
        yield
    finally:
        _update.reset(token)


class Dense(keras.layers.Dense):
    """If `normalized`, it is scaled to a root mean square of 1 before its activation."""

    normalized = False

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if _fits_the_kernel([self], inputs):
            return through([self], inputs)
        return self.with_weights(inputs, *map(tf.convert_to_tensor, (self.kernel, self.bias)))

    def with_weights(self, inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        # A single column is a matrix-vector product, which XLA writes out itself.
        if not _update.get() or self.units == 1:
            sums = keras.ops.add(keras.ops.matmul(inputs, kernel), bias)
        elif inputs.shape.rank == 2:
            sums = tf.nn.bias_add(_product(inputs, kernel), bias)
        else:
            rows = tf.nn.bias_add(_product(tf.reshape(inputs, [-1, kernel.shape[0]]), kernel), bias)
            sums = tf.reshape(rows, tf.concat([tf.shape(inputs)[:-1], [self.units]], axis=0))
            sums = tf.ensure_shape(sums, [*inputs.shape[:-1], self.units])
        return self.activation(rms_normalized(sums) if self.normalized else sums)


def through(layers: Sequence[Dense], inputs: tf.Tensor) -> tf.Tensor:
    """The layers in turn. In an update, they are one call of the native kernel."""
    update = _update.get()
    if not (update and _fits_the_kernel(layers, inputs)):
        for layer in layers:
            inputs = layer(inputs)
        return inputs

    def plain(x: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
        for layer, kernel, bias in zip(layers, weights[::2], weights[1::2], strict=True):
            x = layer.with_weights(x, kernel, bias)
        return x

    weights = [tf.convert_to_tensor(w) for layer in layers for w in (layer.kernel, layer.bias)]
    kinds = [(layer.activation.__name__, layer.normalized) for layer in layers]
    rows = tf.reshape(inputs, [-1, inputs.shape[-1]])
    outputs = native_stack(rows, weights, kinds, update.kernel_threads, plain)
    return tf.reshape(outputs, [*inputs.shape[:-1], layers[-1].units])


def _fits_the_kernel(layers: Sequence[Dense], inputs: Any) -> bool:
    update = _update.get()
    if not (update and update.kernel_threads and update.graph is tf.compat.v1.get_default_graph()):
        return False
    known = [keras.activations.get(name) for name in ACTIVATIONS]
    is_known = all(
        x.built and x.activation in known and x.compute_dtype == "float32" for x in layers
    ) and not any(x.activity_regularizer for x in layers)
    if not (is_known and tf.is_tensor(inputs) and inputs.dtype == tf.float32):
        return False
    # The kernel trusts the shapes that it is given. Keras explains those that do not fit.
    widths = [inputs.shape[-1], *(layer.units for layer in layers[:-1])]
    return bool(inputs.shape.num_elements()) and widths == [x.kernel.shape[0] for x in layers]


def rms_normalized(x: tf.Tensor) -> tf.Tensor:
    """Layer normalisation by the root mean square (Zhang and Sennrich, 2019), without a gain."""
    square = tf.reduce_mean(tf.square(tf.cast(x, tf.float32)), axis=-1, keepdims=True)
    scale = tf.cast(tf.math.rsqrt(square + 1e-5), x.dtype)
    if not _update.get():
        return x * scale

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Fused with its sum, this product takes six times as long.
        products = optimization_barrier(upstream * x)
        return upstream * scale, tf.reduce_sum(products, axis=-1, keepdims=True)

    return with_gradient(tf.multiply, [x, scale], gradients)


def _product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`[B, I]` times `[I, O]`."""

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if kernel.shape[0] <= kernel.shape[1]:  # The narrower side is cheaper to transpose.
            of_kernel = _transposed(inputs) @ upstream
        else:
            of_kernel = _transposed(_transposed(upstream) @ inputs)
        return tf.matmul(upstream, kernel, transpose_b=True), of_kernel

    return with_gradient(tf.matmul, [inputs, kernel], gradients)


def _transposed(matrix: tf.Tensor) -> tf.Tensor:
    """Between barriers, or XLA would fold the transposition back into the product."""
    return optimization_barrier(tf.transpose(optimization_barrier(matrix)))
