"""Gradient scaling, and scalars as distributions over a support of bins."""

import functools

import tensorflow as tf

_EPSILON = 0.001


def scale_gradient(x: tf.Tensor, scale: float) -> tf.Tensor:
    """The identity, with its gradient multiplied by `scale`."""
    frozen = tf.stop_gradient(x)
    return frozen + scale * (x - frozen)


def squash(x: tf.Tensor) -> tf.Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + eps x, written without the cancellation."""
    return x / (tf.sqrt(tf.abs(x) + 1.0) + 1.0) + _EPSILON * x


def unsquash(y: tf.Tensor) -> tf.Tensor:
    """The inverse of `squash`, in a form that keeps its precision in float32."""
    b = 1.0 + 2.0 * _EPSILON
    u = 2.0 * y / (b + tf.sqrt(b * b + 4.0 * _EPSILON * tf.abs(y)))
    return u * (tf.abs(u) + 2.0)


@functools.cache
def support_limit(support: int) -> float:
    """The largest scalar that bins from `-support` to `support` can hold."""
    with tf.init_scope():
        return float(unsquash(tf.constant(support, tf.float64)))


def share_saturated(target: tf.Tensor, support: int) -> tf.Tensor:
    """The share of targets that the bins cannot hold. Log it as `train/NAME_saturation`."""
    return tf.reduce_mean(tf.cast(tf.abs(target) > support_limit(support), tf.float32))


def saturation_warnings(scalars: dict[str, float], section: str, **supports: int) -> list[str]:
    """For `Agent.warnings`, given the setting `NAME_support` by each NAME."""
    return [
        f"Some {name} targets are beyond +-{support_limit(support):.0f}, the most that their "
        f"bins can hold, and are cut off there. Raise {section}.{name}_support."
        for name, support in supports.items()
        if scalars.get(f"train/{name}_saturation", 0.0) > 0.001
    ]


def scalar_to_support(x: tf.Tensor, support: int) -> tf.Tensor:
    """`[...]` scalars as `[..., 2 support + 1]` two-hot weights whose mean is `squash(x)`."""
    position = tf.clip_by_value(squash(x), -support, support)
    return tf.nn.relu(1.0 - tf.abs(position[..., None] - _bins(support)))


def support_to_scalar(probabilities: tf.Tensor) -> tf.Tensor:
    """The inverse of `scalar_to_support`."""
    support = probabilities.shape[-1] // 2
    return unsquash(tf.reduce_sum(probabilities * _bins(support), axis=-1))


def _bins(support: int) -> tf.Tensor:
    return tf.range(-support, support + 1, dtype=tf.float32)
