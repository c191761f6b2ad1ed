"""Values that change with `progress`, the share of the run that is done."""

import math

import tensorflow as tf


def decay(kind: str, progress: tf.Tensor, final: float = 0.0) -> tf.Tensor:
    """Falls from 1 to `final` along a `linear` or `cosine` curve, or stays `constant`."""
    if kind == "constant":
        return tf.constant(1.0)
    remaining = 1.0 - progress if kind == "linear" else 0.5 + 0.5 * tf.cos(math.pi * progress)
    return final + (1.0 - final) * remaining


def piecewise(values: tuple[float, ...], progress: tf.Tensor | float) -> tf.Tensor:
    """Each of `values` in turn, for an equal share of the run."""
    index = tf.minimum(tf.cast(progress * len(values), tf.int32), len(values) - 1)
    return tf.gather(tf.constant(values, tf.float32), index)
