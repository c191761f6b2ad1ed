"""Copies raw observations into batched arrays, and checks them against their space."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.errors import ContractError
from rlapp.spaces.description import EnvDescription, Layout, Leaf
from rlapp.spaces.masks import EMPTY_MASK, allows_an_action, element_offsets

_MEND = "Make the observation and `observation_space` agree."


class ObservationRows:
    """One `[B, ...]` array for each of `description.observation_fields`, written a row at a time.

    Shapes and dtypes are checked as each row is written; values once for the whole batch.
    """

    def __init__(self, description: EnvDescription, arrays: Sequence[np.ndarray] | int) -> None:
        """Given a number of rows, it makes blank arrays."""
        self.arrays = _zeros(description, arrays) if isinstance(arrays, int) else arrays
        self._layout = description.observations
        pairs = list(zip(self._layout.leaves, self.arrays, strict=False))
        self._targets = [(leaf, array, _scalar_types(leaf)) for leaf, array in pairs]
        self._floats = [(leaf, array) for leaf, array in pairs if array.dtype.kind == "f"]
        self._categories = [pair for pair in pairs if not isinstance(pair[0].space, spaces.Box)]
        self.masks = self.arrays[-1] if description.masked else None
        self._offsets = element_offsets(description)
        if isinstance(arrays, int):
            self.blank(slice(None))

    def write(self, row: int, observation: Any) -> None:
        if not (self._layout.nested or self._layout.has_stand_ins):
            leaf, array, scalar_types = self._targets[0]
            if type(observation) is np.ndarray:
                if observation.shape == leaf.shape and observation.dtype == array.dtype:
                    array[row] = observation
                    return
            elif type(observation) in scalar_types:
                array[row] = observation
                return
        parts = split(self._layout, observation)
        for (leaf, array, scalar_types), part in zip(self._targets, parts, strict=True):
            array[row] = part if type(part) in scalar_types else as_leaf_array(leaf, part)

    def blank(self, row: int | slice) -> None:
        """Fills a row that has no observation with values in which no fault is found."""
        for leaf, array, _ in self._targets:
            array[row] = np.clip(0, *leaf.bounds)
        if self.masks is not None:
            self.masks[row] = True

    def open_mask_if_empty(self, row: int) -> None:
        """For an episode's last observation, which needs no legal action."""
        if self.masks is not None and not allows_an_action(self.masks[row], self._offsets):
            self.masks[row] = True

    def find_fault(self) -> tuple[int, str] | None:
        """A row whose values cannot be learned from, and why."""
        for leaf, array in self._floats:
            finite = np.isfinite(array)
            if np.count_nonzero(finite) < finite.size:
                row, field, value = _first_bad(leaf, array, finite)
                return row, f"`{field}` is {spell(value)}. Keep observations finite in float32."
        for leaf, array in self._categories:
            low, high = leaf.bounds
            inside = (array >= low) & (array <= high)
            if np.count_nonzero(inside) < inside.size:
                row, field, value = _first_bad(leaf, array, inside)
                return row, f"`{field}` is {value}, which is outside {leaf.space}. {_MEND}"
        if self.masks is not None:
            playable = allows_an_action(self.masks, self._offsets)
            if np.count_nonzero(playable) < playable.size:
                return int(playable.argmin()), EMPTY_MASK
        return None


def digest(observations: Sequence[np.ndarray], row: int) -> bytes:
    """A fingerprint of one environment's observation."""
    data = b"".join(array[row].tobytes() for array in observations)
    return hashlib.blake2b(data, digest_size=16).digest()


def split(layout: Layout, observation: Any) -> list[Any]:
    """The parts of an observation, one for each leaf."""
    try:
        return layout.flatten(observation)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        problem = f"has no key {error}" if isinstance(error, KeyError) else "is nested differently"
        raise ContractError(
            f"the observation, a {type(observation).__name__}, {problem}; "
            f"its space is {layout.space}. {_MEND}"
        ) from None


def as_leaf_array(leaf: Leaf, part: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
    """`part` as an array. Another dtype than the declared one is fine if it holds like values."""
    try:
        array = np.asarray(part)
    except ValueError:  # Rows of unequal length.
        array = np.asarray(part, object)
    declared = leaf.space.dtype
    if array.dtype.kind not in "biuf":
        raise ContractError(
            f"`{leaf.name}` is a {type(part).__name__} of dtype {array.dtype}, "
            f"but its space declares {declared}. {_MEND}"
        )
    if array.shape != (shape := rows + leaf.shape):
        raise ContractError(
            f"`{leaf.name}` has shape {array.shape}, but its space declares {shape}. {_MEND}"
        )
    if array.dtype != declared and declared.kind != "f":
        with np.errstate(invalid="ignore"):
            if not np.array_equal(array.astype(declared), array):
                raise ContractError(
                    f"`{leaf.name}` has dtype {array.dtype}, with values that do not fit the "
                    f"{declared} that its space declares. {_MEND}"
                )
    return array


def spell(value: float) -> str:
    """A non-finite number in words."""
    return "NaN" if np.isnan(value) else f"infinite ({value})"


def _zeros(description: EnvDescription, count: int) -> Sequence[np.ndarray]:
    return [np.zeros((count, *x), dtype) for x, dtype in description.observation_fields.values()]


def _scalar_types(leaf: Leaf) -> tuple[type, ...]:
    """The types that can be stored in this leaf's array with no further check."""
    return (int, np.int64) if isinstance(leaf.space, spaces.Discrete) else ()


def _first_bad(leaf: Leaf, array: np.ndarray, good: np.ndarray) -> tuple[int, str, Any]:
    row, *element = (int(index) for index in np.argwhere(~good)[0])
    return row, f"{leaf.name}{element or ''}", array[row, *element]
