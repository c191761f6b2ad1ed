"""Gradual magnitude pruning (Zhu and Gupta, 2017)."""

import tensorflow as tf

from rlapp.configs.schema import PruningSettings


def scheduled_sparsity(settings: PruningSettings, progress: tf.Tensor) -> tf.Tensor:
    """s (1 - (1 - x)^3), as x goes from 0 at `start` to 1 at `end`."""
    ramp = (progress - settings.start) / max(settings.end - settings.start, 1e-9)
    done = tf.where(progress >= settings.end, 1.0, tf.clip_by_value(ramp, 0.0, 1.0))
    return settings.sparsity * (1.0 - (1.0 - done) ** 3)


def magnitude_mask(kernel: tf.Tensor, sparsity: tf.Tensor) -> tf.Tensor:
    """0 for the smallest `sparsity` of `kernel`'s entries, and 1 for the rest."""
    magnitudes = tf.abs(tf.reshape(kernel, [-1]))
    rank = tf.math.invert_permutation(tf.argsort(magnitudes, stable=True))
    kept = tf.cast(rank, tf.float32) >= sparsity * magnitudes.shape[0]
    return tf.reshape(tf.cast(kept, tf.float32), kernel.shape)
