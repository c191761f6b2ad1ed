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
from rlapp.spaces.bounds import Bounds
from rlapp.spaces.description import Arrays, EnvDescription, Leaf

_LARGEST_VALUE = 1e30
_FAR = 1e6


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
            bounds = Bounds.of([leaf], description.encoding)
            centre, scale = _centre_and_scale(bounds)
            inside = np.clip(values.reshape(-1, leaf.size), bounds.low, bounds.high)
            continuous.append(((inside - centre) / np.where(scale, scale, 1)).astype(np.float32))
        else:
            index = values.astype(np.int64) - leaf.bounds[0].astype(np.int64)
            discrete.append(index.reshape(-1, leaf.size))
    parts = {"discrete": discrete, "continuous": continuous}
    return {kind: np.hstack(columns) for kind, columns in parts.items() if columns}


def continuous_to_env(description: EnvDescription, values: tf.Tensor) -> tf.Tensor:
    """As `to_env`, for the continuous elements `[B, C]` alone, which stay side by side.

    [-1, 1] maps onto a bounded element. An unbounded one is only moved into its range.
    """
    low, high, has_low, has_high, has_both = bounds = _bounds(description)
    centre, scale = _centre_and_scale(bounds)
    # Given a diverged network's NaN, the environment would fail first and get the blame.
    values = centre + scale * tf.where(tf.abs(values) < _LARGEST_VALUE, values, 0.0)
    # A lone bound reflects. Were it to clip, wide noise would push the mean out past it, to where
    # every sample gives the same action and no gradient leads back.
    edge = np.where(has_low, low, high)
    is_in_reach = np.abs(edge) <= _FAR * scale  # From further off, it would only lose precision.
    if (lone := ~has_both & (has_low != has_high) & is_in_reach).any():
        edge = np.where(lone, edge, 0.0).astype(np.float32)
        inward = np.where(has_low, 1.0, -1.0).astype(np.float32)
        values = tf.where(lone, edge + inward * tf.abs(values - edge), values)
    leaves = _continuous_leaves(description)
    whole = np.concatenate([[leaf.space.dtype.kind != "f"] * leaf.size for leaf in leaves])
    if whole.any():
        values = tf.where(whole, tf.round(values), values)
    return tf.minimum(tf.maximum(values, low.astype(np.float32)), high.astype(np.float32))


def continuous_scale(description: EnvDescription) -> np.ndarray:
    """For each continuous element, what one of the agent's units is in the environment's."""
    return _centre_and_scale(_bounds(description))[1]


def is_bounded(description: EnvDescription) -> np.ndarray:
    """For each continuous element, whether [-1, 1] spans all its values."""
    return _bounds(description).has_both


def _continuous_leaves(description: EnvDescription) -> list[Leaf]:
    return [leaf for leaf in description.actions.leaves if leaf.choices is None]


def _bounds(description: EnvDescription) -> Bounds:
    return Bounds.of(_continuous_leaves(description), description.encoding)


def _centre_and_scale(bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    low, high, has_low, has_high, has_both = bounds
    # Beside a lone bound that keeps an action far from zero, a step of 1 would be lost in rounding.
    least = np.abs(np.clip(0.0, low, high))
    unit = np.where((has_low != has_high) & (least > _FAR), least, 1.0)
    centre = np.where(has_both, (low + high) / 2, np.clip(0.0, low + unit, high - unit))
    return centre.astype(np.float32), np.where(has_both, (high - low) / 2, unit).astype(np.float32)
