"""Keras's dense layer, with a kernel gradient that XLA computes quickly on a CPU.

That gradient is `inputs^T upstream`. XLA's fast matrix kernels take no transposed left side, so it
falls back on slow ones, which took two fifths of a small PPO update. Transposing beforehand avoids
them.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import keras
import tensorflow as tf

from rlapp.core.tensorflow_private import is_tracing_for_xla, optimization_barrier, with_gradient

_transposes_first = contextvars.ContextVar("transposes_first", default=False)


@contextlib.contextmanager
def quick_kernel_gradients(device: str) -> Iterator[None]:
    """For a forward pass under gradient tapes. It does nothing outside XLA, or on a GPU."""
    on_cpu = tf.DeviceSpec.from_string(device).device_type == "CPU"
    token = _transposes_first.set(on_cpu and is_tracing_for_xla())
    try:
        yield
    finally:
        _transposes_first.reset(token)


class Dense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        # A single column is a matrix-vector product, which XLA writes out itself.
        if not _transposes_first.get() or self.units == 1:
            return super().call(inputs)
        kernel, bias = tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.bias)
        return self.activation(tf.nn.bias_add(_product(inputs, kernel), bias))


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
