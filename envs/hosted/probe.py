"""The quick check that every run makes on a throwaway instance of its environment."""

import contextlib
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlapp.core.spaces import MASK, Arrays, EnvDescription, Leaf
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.envs.hosted.observations import ObservationRows
from rlapp.envs.hosted.recipe import EnvRecipe

_STEPS = 16
_SECONDS = 0.5  # A slow environment is given fewer steps.
IGNORES_SEED = (
    "Call `super().reset(seed=seed)`, draw all randomness from `self.np_random`, "
    "and keep nothing from one episode to the next."
)


@dataclass(frozen=True)
class Probe:
    description: EnvDescription
    step_seconds: float
    repeatable: bool  # Whether two resets with one seed gave the same observation.


def probe(recipe: EnvRecipe) -> Probe:
    """Describes and times the environment. Raises if it breaks within a few random steps."""
    with _global_randomness_kept(), opened(recipe) as adapter:
        description = adapter.description
        first, second = adapter.reset(0), adapter.reset(0)
        rows = ObservationRows(description, [array[None].copy() for array in second.values()])
        rng = np.random.default_rng(0)
        seconds: list[float] = []
        while len(seconds) < _STEPS and sum(seconds) < _SECONDS:
            action = random_action(description, None if rows.masks is None else rows.masks[0], rng)
            value = description.actions.unflatten(list(action.values()))
            began = time.perf_counter()
            _, terminated, truncated, _ = adapter.step_into(rows, 0, value)
            seconds.append(time.perf_counter() - began)
            _check_step(adapter, rows)
            if terminated or truncated:
                adapter.reset_into(rows, 0, seed=len(seconds))
                _check_step(adapter, rows)
        return Probe(description, statistics.median(seconds), same_observation(first, second))


@contextlib.contextmanager
def opened(recipe: EnvRecipe, render_mode: str | None = None) -> Iterator[EnvAdapter]:
    """An environment that is closed afterwards, whatever state it is in."""
    env = recipe.make(render_mode)
    try:
        yield EnvAdapter(env, recipe.name)
    finally:
        with contextlib.suppress(Exception):
            env.close()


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


def same_observation(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


def _random_continuous(leaf: Leaf, rng: np.random.Generator) -> np.ndarray:
    """Uniform within the bounds; near zero where they are too wide to mean a range."""
    low, high = (np.asarray(bound, np.float64) for bound in leaf.bounds)
    centre = np.clip(0.0, low, high)
    low = np.where(low < centre - 1e6, centre - 1, low)
    high = np.where(high > centre + 1e6, centre + 1, high)
    return np.asarray(rng.uniform(low, high), np.float32)


def _check_step(adapter: EnvAdapter, rows: ObservationRows) -> None:
    if fault := rows.find_fault():
        raise adapter.fault(fault[1])
    check_mask_is_known(adapter)


def check_mask_is_known(adapter: EnvAdapter) -> None:
    """Refuses a mask that turns up only after the environment was described as having none."""
    description = adapter.description
    if description.mask_size and not description.masked and adapter.info.get(MASK) is not None:
        raise adapter.fault(
            '`info["action_mask"]` is given here but not by the first `reset`, so the first '
            "action could be illegal. Return it from every `reset` too."
        )


@contextlib.contextmanager
def _global_randomness_kept() -> Iterator[None]:
    """An environment may draw from the global generators, and how often here depends on timing."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
