"""The symmetries of boards whose observations are `[rows, columns, planes]`."""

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
    cells = _indices(shape[:2])
    others = np.arange(cells.size, num_actions)
    images = zip(_turns(_indices(shape)), _turns(cells), strict=True)
    return [Symmetry(observation, np.append(action, others)) for observation, action in images]


def turned_compass(shape: Sequence[int], num_actions: int) -> list[Symmetry]:
    """All seven, where the actions are left, up, right and down."""
    compass, points = np.zeros((3, 3), int), ([1, 0, 1, 2], [0, 1, 2, 1])
    compass[points] = range(num_actions)
    images = zip(_turns(_indices(shape)), _turns(compass), strict=True)
    return [Symmetry(observation, action[points]) for observation, action in images]


def _turns(square: np.ndarray) -> list[np.ndarray]:
    return [np.rot90(square[::step], turns) for step in (1, -1) for turns in range(4)][1:]


def _indices(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)
