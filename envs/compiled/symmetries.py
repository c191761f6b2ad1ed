"""The symmetries of boards whose observations are `[rows, columns, planes]`."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rlapp.core.symmetries import Symmetry
from rlapp.envs.faults import CompileError
from rlapp.spaces.description import EnvDescription


def checked_symmetries(
    symmetries: Sequence[Symmetry], description: EnvDescription, name: str
) -> list[Symmetry]:
    """Those that the environment `name` declares, as flat int32 arrays."""
    leaf, *others = description.observations.leaves
    found = [Symmetry(*(np.ravel(order) for order in symmetry)) for symmetry in symmetries]
    wanted = [list(range(size)) for size in (leaf.size, description.mask_size)]
    if any(others or [sorted(order.tolist()) for order in x] != wanted for x in found):
        raise CompileError(
            f"Each of the `symmetries` of {name} must reorder the {leaf.size} elements of an "
            f"observation that is one array, and the {description.mask_size} actions. List every "
            "index once."
        )
    return [Symmetry(*(order.astype(np.int32) for order in x)) for x in found]


def mirrored_columns(shape: Sequence[int], num_actions: int) -> list[Symmetry]:
    """Where an action is a column."""
    return [Symmetry(_indices(shape)[:, ::-1], np.arange(num_actions)[::-1])]


def turned_square(shape: Sequence[int], num_actions: int) -> list[Symmetry]:
    """All seven, where an action is a cell. Any further action, such as a pass, stays as it is."""
    cells, found = _indices(shape[:2]), []
    for step, turns in itertools.product((1, -1), range(4)):
        observation, action = (np.rot90(x[::step], turns) for x in (_indices(shape), cells))
        found.append(Symmetry(observation, np.append(action, np.arange(cells.size, num_actions))))
    return found[1:]


def _indices(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)
