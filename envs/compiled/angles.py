"""What the compiled tasks with joints share."""

import math

import tensorflow as tf


def wrap_angle(angle: tf.Tensor) -> tf.Tensor:
    """The same angle in [-pi, pi], where float32 is most precise."""
    return angle - math.tau * tf.floor(angle / math.tau + 0.5)
