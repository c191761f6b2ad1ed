"""The symmetries of boards whose observations are `[rows, columns, planes]`."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rlapp.core.known_rules import Symmetry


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
