"""Uniform legal actions, for checks and baselines."""

import numpy as np

from rlapp.spaces.bounds import Bounds
from rlapp.spaces.description import Arrays, EnvDescription, Leaf

_FAR = 1e6


def random_action(
    description: EnvDescription, mask: np.ndarray | None, rng: np.random.Generator
) -> Arrays:
    """An unbatched action that is legal under a flat `mask`."""
    action, offset = {}, 0
    for leaf in description.actions.leaves:
        if leaf.choices is None:
            action[leaf.name] = _random_continuous(leaf, rng)
            continue
        picks = []
        for count in leaf.choices:
            legal = count if mask is None else np.flatnonzero(mask[offset : offset + count])
            picks.append(rng.choice(legal))
            offset += count
        action[leaf.name] = np.asarray(np.reshape(picks, leaf.shape) + leaf.bounds[0], np.int64)
    return action


def _random_continuous(leaf: Leaf, rng: np.random.Generator) -> np.ndarray:
    """Uniform within the bounds. With fewer than two, it stays near the value closest to zero."""
    low, high, _, _, has_both = Bounds.of([leaf])
    centre = np.clip(0.0, low, high)
    low = np.where(~has_both & (low < centre - _FAR), centre - 1, low)
    high = np.where(~has_both & (high > centre + _FAR), centre + 1, high)
    return rng.uniform(low, high).astype(np.float32).reshape(leaf.shape)
