"""Reads a Gymnasium `Sequence` as a fixed number of rows, one for each of its things."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from rlapp.errors import ContractError
from rlapp.spaces.nested import with_parts

MOST_ITEMS = 65_536


class Padded(spaces.Box):
    """Stands for a `Sequence`. A row is a 1 and then its thing, flattened. The rest are zeros."""

    def __init__(self, sequence: spaces.Sequence, most: int, is_picked: bool) -> None:
        super().__init__(
            -np.inf, np.inf, (most, 1 + spaces.flatdim(sequence.feature_space)), np.float32
        )
        self.sequence = sequence
        self.is_picked = is_picked  # Whether the action picks one of its things.

    def __repr__(self) -> str:
        return f"Sequence({self.sequence.feature_space}, at most {self.shape[0]})"

    def rows(self, value: Any) -> np.ndarray:
        if isinstance(value, np.ndarray) and value.shape == self.shape:
            return value
        feature = self.sequence.feature_space
        if self.sequence.stack and isinstance(feature, spaces.Dict | spaces.Tuple):
            value = _unstacked(feature, value)
        if len(value) > self.shape[0]:
            raise ContractError(
                f"a Sequence holds {len(value):,} things, and network.max_items is "
                f"{self.shape[0]}. Raise it, as nothing is cut off."
            )
        rows = np.zeros(self.shape, np.float32)
        for row, thing in zip(rows, value, strict=False):
            row[0], row[1:] = 1, np.reshape(cast(Any, spaces.flatten(feature, thing)), len(row) - 1)
        return rows

    def mask(self, rows: Any, choices: int, concatenate: Callable) -> Any:
        """From a batch of arrays or tensors: its things, and any actions beyond the rows."""
        is_there = rows[:, :choices, 0] > 0
        always = is_there[:, :1] | ~is_there[:, :1]
        if choices > self.shape[0]:
            return concatenate([is_there, *[always] * (choices - self.shape[0])], 1)
        return concatenate([always, is_there[:, 1:]], 1)  # An empty one still needs an action.


def with_padding(space: Any, most: int, picks: str | None) -> Any:
    """`Padded` in place of each `Sequence` of things that have a fixed size."""

    def padded(name: str, part: Any) -> Any:
        if isinstance(part, spaces.Sequence) and part.feature_space.is_np_flattenable:
            return Padded(part, most, name == leaf_name(picks or "?"))
        return part

    return with_parts(space, padded)


def leaf_name(key: str) -> str:
    """From a key as a user gives it, such as `jobs`."""
    return key if f"{key}.".startswith("observation.") else f"observation.{key}"


def _unstacked(space: Any, columns: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        parts = (_unstacked(space[key], columns[key]) for key in space)
        return [dict(zip(space, thing, strict=True)) for thing in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(_unstacked, space, columns), strict=True))
    return list(columns)
