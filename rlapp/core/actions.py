"""From an agent's actions to the environment's.

Whatever the action space, an agent's action is a dict of at most two arrays. Each holds the
elements of its kind, leaf after leaf, and is left out if there are none.

- `discrete`: int64 `[B, len(description.choices)]`, each an index from 0.
- `continuous`: float32 `[B, description.continuous_size]`, in which [-1, 1] spans the bounds.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlapp.core.records import Tensors
from rlapp.core.spaces import Arrays, EnvDescription, Leaf

_WIDEST_SCALED_RANGE = 1e6  # Wider bounds mean "unbounded", as float32's maximum does.
_LARGEST_VALUE = 1e30


def action_spec(description: EnvDescription, count: int) -> dict[str, tf.TensorSpec]:
    specs = {
        "discrete": tf.TensorSpec([count, len(description.choices)], tf.int64),
        "continuous": tf.TensorSpec([count, description.continuous_size], tf.float32),
    }
    return {kind: spec for kind, spec in specs.items() if spec.shape[1]}


def to_env(description: EnvDescription, action: Tensors) -> Tensors:
    """Applies each leaf's offsets, scale, bounds and shape. The leaves keep the space's order."""
    parts = {}
    for kind, values in action.items():
        is_discrete = kind == "discrete"
        leaves = [x for x in description.actions.leaves if (x.choices is not None) == is_discrete]
        if is_discrete:
            values += np.concatenate([leaf.bounds[0].astype(np.int64).ravel() for leaf in leaves])
        else:
            values = continuous_to_env(description, values)
        columns = tf.split(values, [leaf.size for leaf in leaves], 1) if leaves[1:] else [values]
        for leaf, part in zip(leaves, columns, strict=True):
            parts[leaf.name] = tf.reshape(part, [-1, *leaf.shape])
    return {leaf.name: parts[leaf.name] for leaf in description.actions.leaves}


def from_env(description: EnvDescription, leaves: Sequence[np.ndarray]) -> Arrays:
    """The inverse of `to_env`, from one `[B, *leaf.shape]` array for each leaf."""
    discrete, continuous = [], []
    for leaf, values in zip(description.actions.leaves, leaves, strict=True):
        if leaf.choices is None:
            low, high = _bounds([leaf])
            centre, scale = _centre_and_scale(low, high)
            inside = np.clip(values.reshape(-1, leaf.size), low, high)
            continuous.append(((inside - centre) / np.where(scale, scale, 1)).astype(np.float32))
        else:
            index = values.astype(np.int64) - leaf.bounds[0].astype(np.int64)
            discrete.append(index.reshape(-1, leaf.size))
    parts = {"discrete": discrete, "continuous": continuous}
    return {kind: np.hstack(columns) for kind, columns in parts.items() if columns}


def continuous_to_env(description: EnvDescription, values: tf.Tensor) -> tf.Tensor:
    """As `to_env`, for the continuous elements `[B, C]` alone, which stay side by side."""
    return _into_bounds(values, _continuous_leaves(description))


def continuous_scale(description: EnvDescription) -> np.ndarray:
    """For each continuous element, what one of the agent's units is in the environment's."""
    return _centre_and_scale(*_bounds(_continuous_leaves(description)))[1]


def is_bounded(description: EnvDescription) -> np.ndarray:
    """For each continuous element, whether [-1, 1] spans all its values."""
    low, high = _bounds(_continuous_leaves(description))
    return high - low <= _WIDEST_SCALED_RANGE


def _continuous_leaves(description: EnvDescription) -> list[Leaf]:
    return [leaf for leaf in description.actions.leaves if leaf.choices is None]


def _centre_and_scale(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bounded = high - low <= _WIDEST_SCALED_RANGE
    inside = np.clip(0.0, low + 1.0, high - 1.0)
    centre = np.where(bounded, (low + high) / 2, inside).astype(np.float32)
    return centre, np.where(bounded, (high - low) / 2, 1.0).astype(np.float32)


def _bounds(leaves: Sequence[Leaf]) -> np.ndarray:
    largest = float(np.finfo(np.float32).max)
    bounds = np.hstack([np.reshape(leaf.bounds, (2, -1)).astype(np.float64) for leaf in leaves])
    return np.clip(bounds, -largest, largest)


def _into_bounds(value: tf.Tensor, leaves: Sequence[Leaf]) -> tf.Tensor:
    """Maps [-1, 1] onto a bounded element; an unbounded one is only moved into its range."""
    # Given a diverged network's NaN, the environment would fail first and get the blame.
    value = tf.where(tf.abs(value) < _LARGEST_VALUE, value, 0.0)
    low, high = _bounds(leaves)
    bounded = high - low <= _WIDEST_SCALED_RANGE
    centre, scale = _centre_and_scale(low, high)
    value = centre + scale * value
    # A lone bound reflects. Were it to clip, wide noise would push the mean out past it, to where
    # every sample gives the same action and no gradient leads back.
    has_low, has_high = (np.abs(bound) <= _WIDEST_SCALED_RANGE for bound in (low, high))
    if (lone := ~bounded & (has_low != has_high)).any():
        edge = np.where(lone, np.where(has_low, low, high), 0.0).astype(np.float32)
        inward = np.where(has_low, 1.0, -1.0).astype(np.float32)
        value = tf.where(lone, edge + inward * tf.abs(value - edge), value)
    whole = np.concatenate([[leaf.space.dtype.kind != "f"] * leaf.size for leaf in leaves])
    if whole.any():
        value = tf.where(whole, tf.round(value), value)
    return tf.minimum(tf.maximum(value, low.astype(np.float32)), high.astype(np.float32))
