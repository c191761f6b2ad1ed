"""Checks the observations and masks that a caller gives a policy, and makes arrays of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.errors import ContractError, UsageError
from rlapp.spaces.description import MASK, Arrays, EnvDescription, Layout
from rlapp.spaces.masks import flatten_mask
from rlapp.spaces.nested import with_parts
from rlapp.spaces.observations import ObservationRows, as_leaf_array, split
from rlapp.spaces.sequences import Padded


class OneObservation:
    """Reads one observation after another into the same arrays."""

    def __init__(self, description: EnvDescription) -> None:
        self._description = description
        self._rows = ObservationRows(description, 1)
        self._arrays = dict(zip(description.observation_fields, self._rows.arrays, strict=True))

    def read(self, observation: Any, mask: Any) -> Arrays:
        """As a batch of one."""
        rows, description = self._rows, self._description
        if rows.masks is not None:
            rows.masks[0] = True
        try:
            rows.write(0, observation)
        except ContractError as error:
            raise UsageError(f"The policy cannot act on this observation: {error}") from None
        if fault := rows.find_fault():
            raise UsageError(f"The policy cannot act on this observation: {fault[1]}")
        if mask is not None:
            return self._arrays | {MASK: flatten_mask(description, mask)[None]}
        if description.masked:
            raise _needs_masks("act(observation, mask=")
        return self._arrays


def many_observations(description: EnvDescription, observations: Any, masks: Any) -> Arrays:
    """`[N, ...]`, from a list of observations or a batch as a Gymnasium vector gives it."""
    try:
        if isinstance(observations, list) or description.observations.has_one_of:
            arrays = _from_list(description, observations)
        else:
            arrays = _from_batch(description, observations)
    except ContractError as error:
        cause = str(error).partition(". ")[0]
        raise UsageError(
            f"The policy cannot act on these observations: {cause}. Give each array a first axis "
            "for the batch, or give a list of observations."
        ) from None
    if fault := _fault_in(description, arrays):
        raise UsageError(f"The policy cannot act on observation {fault[0]}: {fault[1]}")
    count = len(next(iter(arrays.values())))
    if masks is not None:
        if isinstance(masks, Mapping) or not hasattr(masks, "__len__") or len(masks) != count:
            raise UsageError(f"`masks` should hold one mask for each of the {count} observations.")
        flat = [flatten_mask(description, mask) for mask in masks]
        arrays[MASK] = np.array(flat, bool).reshape(count, description.mask_size)
    elif description.masked:
        raise _needs_masks("act_batch(observations, masks=")
    return arrays


def _blank(description: EnvDescription, count: int) -> Arrays:
    fields = description.observation_fields
    return {name: np.ones((count, *shape), dtype) for name, (shape, dtype) in fields.items()}


def _from_list(description: EnvDescription, observations: Any) -> Arrays:
    arrays = _blank(description, len(observations))
    rows = ObservationRows(description, list(arrays.values()))
    for row, observation in enumerate(observations):
        rows.write(row, observation)
    return arrays


def _from_batch(description: EnvDescription, batch: Any) -> Arrays:
    parts = _split_batch(description.observations, batch)
    if getattr(parts[0], "shape", None) == (first := description.observations.leaves[0]).shape:
        raise ContractError(f"`{first.name}` has the shape of a single one")
    count = sum(1 for _ in parts[0]) if np.iterable(parts[0]) else 1
    checked = {
        leaf.name: as_leaf_array(leaf, part, (count,)).astype(leaf.observation_dtype, copy=False)
        for leaf, part in zip(description.observations.leaves, parts, strict=True)
    }
    if description.masked:
        checked[MASK] = np.ones((count, description.mask_size), bool)
    return checked


def _split_batch(layout: Layout, batch: Any) -> list[Any]:
    """A vector holds a tuple of its rows' sequences, and each is padded by itself."""
    if not any(isinstance(leaf.space, Padded) for leaf in layout.leaves):
        return split(layout, batch)
    bare = with_parts(layout.space, lambda _, x: spaces.Discrete(1) if isinstance(x, Padded) else x)
    return [
        [split(Layout(leaf.space, leaf.name), row)[0] for row in part]
        if isinstance(leaf.space, Padded) and np.iterable(part)
        else part
        for leaf, part in zip(layout.leaves, split(Layout(bare, "observation"), batch), strict=True)
    ]


def _fault_in(description: EnvDescription, arrays: Arrays) -> tuple[int, str] | None:
    return ObservationRows(description, list(arrays.values())).find_fault()


def _needs_masks(call: str) -> UsageError:
    return UsageError(
        "This policy was trained with action masks. Pass the legal actions, as in "
        f'`policy.{call}info["action_mask"])`.'
    )
