"""Keras's dense layer and a layer normalisation, with gradients that XLA computes quickly on a CPU.

A kernel's gradient is `inputs^T upstream`. XLA's fast matrix kernels take no transposed left side,
so it falls back on slow ones, which take two fifths of a small PPO update. Transposing beforehand
avoids them.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import keras
import tensorflow as tf

from rlapp.core.tensorflow_private import is_tracing_for_xla, optimization_barrier, with_gradient

_on_cpu_in_xla = contextvars.ContextVar("on_cpu_in_xla", default=False)


@contextlib.contextmanager
def quick_kernel_gradients(device: str) -> Iterator[None]:
    """For a forward pass under gradient tapes. It does nothing outside XLA, or on a GPU."""
    on_cpu = tf.DeviceSpec.from_string(device).device_type == "CPU"
    token = _on_cpu_in_xla.set(on_cpu and is_tracing_for_xla())
    try:
        yield
    finally:
        _on_cpu_in_xla.reset(token)


class Dense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        # A single column is a matrix-vector product, which XLA writes out itself.
        if not _on_cpu_in_xla.get() or self.units == 1:
            return super().call(inputs)
        kernel, bias = tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.bias)
        if inputs.shape.rank == 2:
            return self.activation(tf.nn.bias_add(_product(inputs, kernel), bias))
        rows = tf.nn.bias_add(_product(tf.reshape(inputs, [-1, kernel.shape[0]]), kernel), bias)
        outputs = tf.reshape(rows, tf.concat([tf.shape(inputs)[:-1], [self.units]], axis=0))
        return self.activation(tf.ensure_shape(outputs, [*inputs.shape[:-1], self.units]))


def rms_normalized(x: tf.Tensor) -> tf.Tensor:
    """Layer normalisation by the root mean square (Zhang and Sennrich, 2019), without a gain."""
    square = tf.reduce_mean(tf.square(tf.cast(x, tf.float32)), axis=-1, keepdims=True)
    scale = tf.cast(tf.math.rsqrt(square + 1e-5), x.dtype)
    if not _on_cpu_in_xla.get():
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
