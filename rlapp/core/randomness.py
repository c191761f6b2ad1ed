"""Stateless randomness: every draw is a function of (seed, purpose, counter)."""

import tensorflow as tf

from rlapp.core.seeds import derive_seed


def make_key(seed: int, purpose: str, counter: tf.Tensor | int = 0) -> tf.Tensor:
    """The int64 `[2]` key that `tf.random.stateless_*` ops take."""
    return tf.stack([tf.constant(derive_seed(seed, purpose), tf.int64), tf.cast(counter, tf.int64)])


def subkey(key: tf.Tensor, purpose: str) -> tf.Tensor:
    """An independent key, for a second draw under the same `key`."""
    return key + tf.constant([derive_seed(0, purpose, bits=48), 0], tf.int64)
