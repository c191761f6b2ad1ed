"""Every use of TensorFlow that is outside its public API.

Any release may change these, so pyproject.toml caps TensorFlow at the versions tested. Run
tests/core/test_tensorflow_private.py on a new one before raising the cap.
"""

from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.framework import kernels
from tensorflow.python.ops.resource_variable_ops import ResourceVariable


def is_tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def optimization_barrier(x: tf.Tensor) -> tf.Tensor:
    """`x`, with no rewrite of XLA's reaching across it."""
    return xla.optimization_barrier(x)[0]


def zeros_variable(size: int, device: str) -> tf.Variable:
    """It may be made during any trace, where `tf.Variable` is refused or brings a second trace."""
    with tf.init_scope(), tf.device(device):
        return ResourceVariable(tf.zeros([size]), trainable=False)


def gpu_kernels(op: str) -> list[Any]:
    """The `KernelDef` of each way in which a GPU can run `op`."""
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]
