"""Joins the many small leaves of an observation into a few arrays. Needs no TensorFlow.

Every array costs variables, ops and compiling time, however small it is.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlapp.spaces.description import MASK, STATE, EnvDescription, Leaf
from rlapp.spaces.images import may_be_an_image
from rlapp.spaces.sets import may_be_sets

_MOST_APART = 16  # Up to this many leaves keep their names, for agents that read them by name.


class Stacking(NamedTuple):
    """The leaves whose first axis holds the latest `depth` frames, oldest first."""

    depth: int
    leaves: frozenset[str]


NO_STACKING = Stacking(1, frozenset())


class Packing:
    """`leaves` and `fields` are as an `EnvDescription`'s, for the observations that agents see."""

    def __init__(self, description: EnvDescription) -> None:
        leaves = description.seen_leaves
        alike = defaultdict(list)
        # Each of several roles packs its own part.
        packs = len(leaves) > _MOST_APART and description.encoding > 1 and not description.roles[1:]
        apart = {leaf.name for x in description.goals for leaf in x}
        if packs and description.encoding >= 3:
            apart |= {leaf.name for leaf in (*may_be_sets(description), *description.mask_copies)}
        for leaf in leaves if packs else ():
            if not may_be_an_image(leaf) and leaf.name not in apart:
                # Bytes are scaled by their leaf's largest value, so only like ones are joined.
                top = leaf.bounds[1].max() if leaf.observation_dtype == "uint8" else 0
                alike[f"packed.{leaf.observation_dtype}.{int(top)}"].append(leaf)
        self.members: dict[str, list[Leaf]] = dict(alike)
        self._joined = {leaf.name for members in alike.values() for leaf in members}
        self.leaves = (
            *(leaf for leaf in leaves if leaf.name not in self._joined),
            *(Leaf(name, _joined_space(members)) for name, members in alike.items()),
        )
        self.fields = {leaf.name: (leaf.shape, leaf.observation_dtype) for leaf in self.leaves}
        if description.has_masks:
            self.fields[MASK] = ((description.mask_size,), np.dtype(np.bool_))
        if description.state_size:
            self.fields[STATE] = ((description.state_size,), np.dtype(np.float32))
        self._description = description
        self._unseen = {x.name for x in description.observations.leaves} - {x.name for x in leaves}

    def stacking(self, frame_stack: int) -> Stacking:
        """A mask, a stand-in, a packed leaf and the parts of a `OneOf` have no axis of frames."""
        leaves = frozenset(x.name for x in self.leaves if not (x.in_one_of or x.is_stand_in))
        return Stacking(frame_stack, leaves - set(self.members)) if frame_stack > 1 else NO_STACKING

    def pack(
        self,
        observation: Mapping[str, Any],
        reshape: Callable = np.reshape,
        concatenate: Callable = np.concatenate,
    ) -> dict[str, Any]:
        """Packs a batch of arrays or, given TensorFlow's two functions, of tensors."""
        dropped = self._joined | self._unseen
        packed = {name: x for name, x in observation.items() if name not in dropped}
        for name, members in self.members.items():
            rows = [reshape(observation[leaf.name], (-1, leaf.size)) for leaf in members]
            packed[name] = concatenate(rows, 1)
        if self._description.mask_leaves and MASK not in packed:
            packed[MASK] = self._description.masks_in(observation, reshape, concatenate)
        return packed


def _joined_space(leaves: list[Leaf]) -> spaces.Space:
    dtype = leaves[0].observation_dtype
    if dtype == np.float32:
        return spaces.Box(-np.inf, np.inf, (sum(leaf.size for leaf in leaves),))
    low, high = np.hstack([np.reshape(leaf.bounds, (2, -1)).astype(dtype) for leaf in leaves])
    if dtype == np.int64:
        return spaces.MultiDiscrete(high - low + 1, start=low)
    return spaces.Box(low, high, dtype=np.uint8)
