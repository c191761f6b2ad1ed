"""Random legal actions for a whole batch, and observations as rows of numbers."""

import numpy as np

from rlapp.spaces.description import MASK, Arrays, EnvDescription
from rlapp.spaces.random_actions import random_action


def random_actions(
    description: EnvDescription, seen: Arrays, rng: np.random.Generator, alike: bool = False
) -> Arrays:
    """For `[B, ...]` observations. If `alike`, rows with the same mask get the same action."""
    count = len(next(iter(seen.values())))
    draws = 1 if alike else count
    preference = np.broadcast_to(
        rng.random((draws, description.mask_size)), (count, description.mask_size)
    )
    if description.has_masks:
        legal = (
            seen[MASK] if MASK in seen else description.masks_in(seen, np.reshape, np.concatenate)
        )
        preference = preference + legal
    by_element = iter(np.split(preference, np.cumsum(description.choices), axis=1))
    pool = [
        random_action(description, None, rng)
        for _ in range(min(draws, 32) * bool(description.continuous_size))
    ]
    actions = {}
    for leaf in description.actions.leaves:
        if leaf.choices is None:
            actions[leaf.name] = np.array([x[leaf.name] for x in pool])[
                np.arange(count) % len(pool)
            ]
        else:
            picks = np.stack([next(by_element).argmax(axis=1) for _ in leaf.choices], axis=1)
            actions[leaf.name] = picks.reshape(count, *leaf.shape) + np.asarray(
                leaf.bounds[0], np.int64
            )
    return actions


def as_rows(arrays: Arrays | list[np.ndarray]) -> np.ndarray:
    """`[B, ...]` arrays side by side, as float64 `[B, elements]`. What is not finite becomes 0."""
    parts = arrays.values() if isinstance(arrays, dict) else arrays
    rows = np.concatenate([x.reshape(len(x), -1) for x in parts], axis=1, dtype=np.float64)
    return np.nan_to_num(rows, copy=False, posinf=0.0, neginf=0.0)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`[len(a), len(b)]`, between the rows of two matrices."""
    return np.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T, 0)
