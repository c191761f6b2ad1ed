"""From an agent's actions to the environment's."""

import numpy as np
import tensorflow as tf

from rlapp.core.records import Tensors
from rlapp.core.spaces import EnvDescription, Leaf

_WIDEST_SCALED_RANGE = 1e6  # Wider bounds mean "unbounded", as float32's maximum does.


def to_env(description: EnvDescription, action: Tensors) -> Tensors:
    """Applies each leaf's offsets, scale, bounds and shape."""
    actions = {}
    for leaf in description.actions.leaves:
        if leaf.choices is None:
            flat = _into_bounds(action[leaf.name], leaf)
        else:
            flat = action[leaf.name] + leaf.bounds[0].astype(np.int64).reshape(-1)
        actions[leaf.name] = tf.reshape(flat, [-1, *leaf.shape])
    return actions


def _into_bounds(value: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    """Maps [-1, 1] onto a bounded element; an unbounded one is only moved into its range."""
    largest = float(np.finfo(np.float32).max)
    low, high = (np.clip(b.astype(np.float64).reshape(-1), -largest, largest) for b in leaf.bounds)
    bounded = high - low <= _WIDEST_SCALED_RANGE
    inside = np.clip(0.0, low + 1.0, high - 1.0)
    centre = np.where(bounded, (low + high) / 2, inside).astype(np.float32)
    scale = np.where(bounded, (high - low) / 2, 1.0).astype(np.float32)
    value = centre + scale * value
    # A lone bound reflects. Were it to clip, wide noise would push the mean out past it, to where
    # every sample gives the same action and no gradient leads back.
    has_low, has_high = (np.abs(bound) <= _WIDEST_SCALED_RANGE for bound in (low, high))
    if (lone := ~bounded & (has_low != has_high)).any():
        edge = np.where(lone, np.where(has_low, low, high), 0.0).astype(np.float32)
        inward = np.where(has_low, 1.0, -1.0).astype(np.float32)
        value = tf.where(lone, edge + inward * tf.abs(value - edge), value)
    if leaf.space.dtype.kind != "f":
        value = tf.round(value)
    return tf.minimum(tf.maximum(value, low.astype(np.float32)), high.astype(np.float32))
