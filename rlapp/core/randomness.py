"""Stateless randomness: every draw is a function of (seed, purpose, counter)."""

import hashlib

import tensorflow as tf


def derive_seed(seed: int, purpose: str, bits: int = 60) -> int:
    """A seed that shares nothing with those of other purposes, or of adjacent seeds."""
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return int.from_bytes(digest[:8]) >> (64 - bits)


def make_key(seed: int, purpose: str, counter: tf.Tensor | int = 0) -> tf.Tensor:
    """The int64 `[2]` key that `tf.random.stateless_*` ops take."""
    return tf.stack([tf.constant(derive_seed(seed, purpose), tf.int64), tf.cast(counter, tf.int64)])


def subkey(key: tf.Tensor, purpose: str) -> tf.Tensor:
    """An independent key, for a second draw under the same `key`."""
    return key + tf.constant([derive_seed(0, purpose, bits=48), 0], tf.int64)
