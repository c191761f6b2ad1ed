"""The time, read inside a graph. It is for the log, and decides nothing that is learned."""

import time

import tensorflow as tf

from rlapp.core.records import Nest
from rlapp.core.tensorflow_private import is_op_determinism_enabled


def timestamp() -> tf.Tensor:
    """Float64 seconds. With deterministic ops, TensorFlow refuses to read its own clock."""
    if is_op_determinism_enabled():
        return tf.ensure_shape(tf.numpy_function(time.time, [], tf.float64), [])
    return tf.timestamp()


def time_when_ready(nest: Nest) -> tf.Tensor:
    with tf.control_dependencies(tf.nest.flatten(nest)):
        return timestamp()


def usable_after(moment: tf.Tensor, nest: Nest) -> Nest:
    with tf.control_dependencies([moment]):
        return tf.nest.map_structure(tf.identity, nest)
