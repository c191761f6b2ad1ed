"""Tries out whether a vector that declares no autoreset mode has the default one."""

import time

import numpy as np

from rlapp.envs.adapters.batch import Batch
from rlapp.envs.adapters.vector_batch import NO_MODE, VectorBatch
from rlapp.errors import ContractError
from rlapp.spaces.observations import digest
from rlapp.spaces.random_actions import random_action

_MOST_STEPS, _MOST_SECONDS = 500, 0.5  # To reach the end of an episode.
_TRIES = 4  # Of other actions.
_DRAWS = 16  # To find another action.


def require_next_step(batch: VectorBatch) -> None:
    """The step after an episode's end only resets the row, so its action can change nothing."""
    deadline = time.monotonic() + _MOST_SECONDS
    expected = _after_an_end(batch, 0, deadline)
    for attempt in range(1, _TRIES + 1) if expected else ():
        # If it does not repeat itself, a difference shows nothing.
        if _after_an_end(batch, attempt) != expected and _after_an_end(batch, 0) == expected:
            raise ContractError(NO_MODE.format(evidence="the action of that step has an effect"))
        if time.monotonic() > deadline:
            break


def random_actions(batch: Batch, rng: np.random.Generator, alike: bool = False) -> list[np.ndarray]:
    """Legal `[rows, ...]` for each leaf. If `alike`, rows share one unless they have masks."""
    description, actions = batch.description, batch.blank_actions()
    for rows in [slice(None)] if alike and not description.has_masks else range(batch.rows):
        fields = zip(description.observation_fields, batch.current.arrays, strict=True)
        mask = description.mask_in({name: array[rows] for name, array in fields})
        parts = random_action(description, mask, rng).values()
        for array, part in zip(actions, parts, strict=True):
            array[rows] = part
    return actions


def _after_an_end(batch: VectorBatch, attempt: int, deadline: float = np.inf) -> list[object]:
    """What the first row to end goes through next. Only its next action depends on `attempt`."""
    rng, steps = np.random.default_rng(0), 0
    batch.reset(0)
    batch.step(random_actions(batch, rng, alike=True))
    while not batch.ended.any():
        if (steps := steps + 1) == _MOST_STEPS or time.monotonic() > deadline:
            return []
        batch.await_own_resets()
        batch.step(random_actions(batch, rng, alike=True))
    row, seen = int(batch.ended.argmax()), list[object]()
    batch.await_own_resets()
    actions, other_rng = random_actions(batch, rng, alike=True), np.random.default_rng(attempt)
    for _ in range(_DRAWS if attempt else 0):
        others = random_actions(batch, other_rng, alike=True)
        if digest(others, row) != digest(actions, row):
            for array, other in zip(actions, others, strict=True):
                array[row] = other[row]
            break
    for _ in range(steps + 2):  # The effect may show only at the next end.
        batch.step(actions)
        seen.append((digest(batch.final.arrays, row), float(batch.reward[row])))
        if batch.ended[row]:
            break
        batch.await_own_resets()
        actions = random_actions(batch, rng, alike=True)
    return seen
