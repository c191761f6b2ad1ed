"""Gymnasium spaces as flat, named arrays. Needs no TensorFlow, so workers can use it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlapp.errors import UsageError
from rlapp.spaces.nested import children_of
from rlapp.spaces.sequences import Padded
from rlapp.spaces.words import Words, hashed, with_words

Arrays = dict[str, np.ndarray]
MASK = "action_mask"  # The entry of an observation dict that holds the legal choices.
STATE = "state"  # In training, the entry that holds what a central critic sees of a team.
GOAL_KEYS = ("achieved_goal", "desired_goal")
TO_PLAY = "to_play"  # The entry of a game's `info` that says whose turn it is.
NEUTRAL = -1  # The side of an agent that has no stake in a game.
ENCODING = 3  # The latest. See `EnvDescription.encoding`.
_MOST_INTEGER_CHOICES = 64  # An integer Box with a wider range is treated as continuous.
_HINTS = {
    "Text": "list the texts that may be said, and choose among them with a Discrete",
    "Graph": "pad the nodes and edges to a fixed size and use a Dict of Box spaces",
    "Sequence": "pad it to a fixed length and use a Box",
}


@dataclass(frozen=True)
class Leaf:
    """One array of a space that may be nested."""

    name: str  # "observation", or "observation.key.0" inside Dict and Tuple spaces
    space: Any  # Box, Discrete, MultiDiscrete or MultiBinary
    in_one_of: bool = False

    @property
    def is_text(self) -> bool:
        return isinstance(self.space, Words)

    @property
    def is_stand_in(self) -> bool:
        """Whether its array is made from a value of no fixed size."""
        return isinstance(self.space, Words | Padded)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(side) for side in self.space.shape)

    @cached_property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value of each element."""
        space = self.space
        if isinstance(space, spaces.Box):
            return space.low, space.high
        if isinstance(space, spaces.MultiBinary):
            return np.zeros(self.shape, np.int64), np.ones(self.shape, np.int64)
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        start = np.asarray(space.start, np.int64)
        return start, np.asarray(start + np.asarray(count, np.int64) - 1)

    @cached_property
    def choices(self) -> np.ndarray | None:
        """How many values each element can take, `[size]`, or None if it is continuous."""
        if self.space.dtype.kind == "f":
            return None
        low, high = (np.asarray(bound, np.float64).reshape(-1) for bound in self.bounds)
        counts = high - low + 1
        if isinstance(self.space, spaces.Box) and counts.max() > _MOST_INTEGER_CHOICES:
            return None
        return counts.astype(np.int64)

    @cached_property
    def observation_dtype(self) -> np.dtype:
        """The dtype in which observations reach the networks and the buffer."""
        if isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            return np.dtype(np.int64)
        if isinstance(self.space, spaces.MultiBinary) or self.space.dtype in (np.uint8, np.bool_):
            return np.dtype(np.uint8)
        return np.dtype(np.float32)

    @cached_property
    def action_dtype(self) -> np.dtype:
        """The dtype in which actions leave the networks."""
        return np.dtype(np.float32 if self.choices is None else np.int64)

    def declared(self, array: np.ndarray) -> Any:
        """A copy of `array` in the space's own dtype and bounds."""
        return self.declared_batch(np.asarray(array)[None])[0]

    def declared_array(self, batch: np.ndarray) -> np.ndarray:
        """`declared` for a whole `[B, *shape]` array."""
        space = self.space
        if self.choices is None:
            if space.dtype.kind != "f":
                batch = np.rint(batch)
            # Rounding a float64 bound to float32 can step outside it.
            batch = np.minimum(np.maximum(batch, space.low), space.high)
        return batch.astype(space.dtype)

    def declared_batch(self, batch: np.ndarray) -> list[Any]:
        """`declared` for each row of `[B, *shape]`, at the cost of about one."""
        batch = self.declared_array(batch)
        if self.shape or isinstance(self.space, spaces.Discrete):
            return list(batch)
        return [batch[row, ...] for row in range(len(batch))]  # Arrays of shape (), not scalars.


class Layout:
    """Converts between the values of a space and the list of its leaves.

    A `OneOf` becomes its index followed by every branch; unused branches hold a filler.
    """

    def __init__(self, space: spaces.Space, name: str) -> None:
        self.space = space = space if name == "action" else with_words(space)
        self.leaves = tuple(_leaves(space, name))
        self.nested = children_of(space) is not None
        # Its values then differ in shape, so a batch of them is a sequence.
        self.has_one_of = any(leaf.in_one_of for leaf in self.leaves)
        self.has_stand_ins = any(leaf.is_stand_in for leaf in self.leaves)
        names = [leaf.name for leaf in self.leaves]
        if not names or len(set(names)) < len(names):
            raise UsageError(
                f"The {name} space {space} is empty, or two of its keys spell the same path. "
                "Give it at least one entry, and distinct keys."
            )

    def flatten(self, value: Any) -> list[Any]:
        """The parts of `value`, in the order of `leaves`, neither copied nor converted."""
        return list(_flatten(self.space, value)) if self.nested or self.has_stand_ins else [value]

    def nest(self, parts: Sequence[Any]) -> Any:
        """The inverse of `flatten`."""
        return _unflatten(self.space, iter(parts))

    def unflatten(self, arrays: Sequence[np.ndarray]) -> Any:
        """The value that `space.contains`, from one unbatched array a leaf."""
        parts = (leaf.declared(array) for leaf, array in zip(self.leaves, arrays, strict=True))
        return _unflatten(self.space, parts)

    def unflatten_batch(self, batches: Sequence[np.ndarray]) -> list[Any]:
        """One value for each row, from one `[B, *leaf.shape]` array a leaf."""
        if not self.nested:
            return self.leaves[0].declared_batch(batches[0])
        columns = map(Leaf.declared_batch, self.leaves, batches)
        return [_unflatten(self.space, iter(parts)) for parts in zip(*columns, strict=True)]


class Role(NamedTuple):
    """Agents that share their networks."""

    name: str
    agents: tuple[str, ...]
    part: int  # Its spaces, among those of the team.


@dataclass(frozen=True)
class TeamDescription:
    """The agents of a PettingZoo game, be they partners or rivals."""

    agents: tuple[str, ...]  # One for each row.
    roles: tuple[Role, ...]
    parts: tuple["EnvDescription", ...] = ()  # Each pair of spaces, if they are not all alike.
    state_size: int = 0  # Of `STATE`.
    has_rivals: bool | None = None  # None if random play did not show it.
    sides: tuple[int, ...] = ()  # Of each rival, from 0, or `NEUTRAL`. Empty if that is not known.


@dataclass(frozen=True)
class EnvDescription:
    """All that an agent knows of an environment.

    A batch of observations is a dict from leaf name to a `[B, *leaf.shape]` array in the leaf's
    `observation_dtype`. If `masked`, it also holds `MASK`: bool `[B, mask_size]`, the choices of
    every discrete action element side by side. A batch of actions is a dict from leaf name to
    `[B, *leaf.shape]` in the leaf's `action_dtype`, in the environment's own units and offsets.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    masked: bool = False
    players: int = 1
    # The version of how networks are given the spaces. A policy keeps the one it was trained with.
    # In 1, every one-hot of a leaf is as wide as its widest, no leaves are packed, a mask inside
    # the observation is only an input, and images are told by an earlier rule (`images.py`).
    # Before 3, wide bounds count as none (`bounds.py`), texts and sequences are not shown, grids
    # get no one-hots, and normalisers neither suit faint or rare inputs nor keep rewards in bins.
    # An agent may tie its own way of acting to it too.
    encoding: int = field(default=ENCODING, compare=False)
    computes_rewards: bool = field(default=False, compare=False)  # It has `compute_reward`.
    # Whether a game gives `TO_PLAY`, so that a player may move twice. A policy keeps this too.
    names_turns: bool = field(default=False, compare=False)
    is_of_log: bool = field(default=False, compare=False)  # Its bounds are only what a log shows.
    # Of a log made from a table: its `observation` and `action` columns, and their `choices`.
    table: dict[str, Any] | None = field(default=None, compare=False)
    team: TeamDescription | None = field(default=None, compare=False)
    info_keys: tuple[str, ...] = field(default=(), compare=False)  # That each step is to record.

    def __post_init__(self) -> None:
        object.__setattr__(self, "observation_space", with_words(self.observation_space))

    def encoded_as(self, other: "EnvDescription") -> "EnvDescription":
        """The same spaces, for a policy that was trained on `other`."""
        return replace(
            self, encoding=other.encoding, names_turns=other.names_turns, table=other.table
        )

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.team.roles if self.team else ()

    @property
    def state_size(self) -> int:
        return self.team.state_size if self.team else 0

    @property
    def has_opponents(self) -> bool:
        """Whether a score needs an opponent, as a return against oneself says nothing."""
        return self.players == 2 or bool(self.team and self.team.has_rivals)

    @cached_property
    def observations(self) -> Layout:
        return Layout(self.observation_space, "observation")

    @cached_property
    def seen_leaves(self) -> tuple[Leaf, ...]:
        """Those of the observation that an agent is shown."""
        leaves = self.observations.leaves
        return leaves if self.encoding >= 3 else tuple(x for x in leaves if not x.is_stand_in)

    @cached_property
    def actions(self) -> Layout:
        return Layout(self.action_space, "action")

    @cached_property
    def choices(self) -> np.ndarray:
        """How many values each discrete element of an action can take, leaf after leaf."""
        counts = [leaf.choices for leaf in self.actions.leaves if leaf.choices is not None]
        return np.concatenate([np.zeros(0, np.int64), *counts])

    @cached_property
    def mask_size(self) -> int:
        return int(self.choices.sum())

    @property
    def is_one_choice(self) -> bool:
        """Whether an action is a single discrete choice."""
        return len(self.choices) == 1 and not self.continuous_size

    @cached_property
    def continuous_size(self) -> int:
        """The number of continuous elements in an action."""
        return sum(leaf.size for leaf in self.actions.leaves if leaf.choices is None)

    @cached_property
    def goals(self) -> tuple[tuple[Leaf, Leaf], ...]:
        """Each leaf of `achieved_goal` with its like in `desired_goal`, if the two are alike."""
        space = self.observation_space
        if not (isinstance(space, spaces.Dict) and set(GOAL_KEYS) <= set(space)):
            return ()
        sides = [tuple(_leaves(space[key], f"observation.{key}")) for key in GOAL_KEYS]
        achieved, desired = ([(x.shape, x.in_one_of) for x in side] for side in sides)
        is_usable = achieved == desired and not any(in_one_of for _, in_one_of in achieved)
        return tuple(zip(*sides, strict=True)) if is_usable else ()

    @cached_property
    def mask_copies(self) -> tuple[Leaf, ...]:
        """The observation's own `action_mask`, if it fits the actions."""
        leaves = tuple(leaf for leaf in self.observations.leaves if MASK in leaf.name.split("."))
        if not (leaves and self.mask_size):
            return ()
        size = sum(leaf.size for leaf in leaves)
        is_stacked = {leaf.shape[:1] for leaf in leaves} == {(size / self.mask_size,)}
        return leaves if size == self.mask_size or is_stacked else ()

    @cached_property
    def mask_leaves(self) -> tuple[Leaf, ...]:
        """Those that tell the legal actions, if no other mask is given."""
        if self.masked or self.encoding == 1:
            return ()
        picked = (x for x in self.seen_leaves if getattr(x.space, "is_picked", False))
        return self.mask_copies or (tuple(picked) if self.is_one_choice else ())

    @property
    def has_masks(self) -> bool:
        return self.masked or bool(self.mask_leaves)

    def mask_in(self, observation: Arrays) -> np.ndarray | None:
        """The mask `[mask_size]` that goes with one unbatched observation."""
        if MASK in observation or not self.mask_leaves:
            return observation.get(MASK)
        batch = {leaf.name: observation[leaf.name][None] for leaf in self.mask_leaves}
        return self.masks_in(batch, np.reshape, np.concatenate)[0]

    def masks_in(self, batch: Mapping[str, Any], reshape: Callable, concatenate: Callable) -> Any:
        """From the `mask_leaves` of a batch of arrays or tensors: of a stack, the newest frame."""
        first = self.mask_leaves[0]
        if isinstance(first.space, Padded):
            return first.space.mask(batch[first.name], self.mask_size, concatenate)
        if first.shape == (self.mask_size,):  # This also serves a number of rows that is left open.
            return batch[first.name] > 0
        frames = sum(leaf.size for leaf in self.mask_leaves) // self.mask_size
        newest = [
            reshape(batch[leaf.name], (-1, frames, leaf.size // frames))[:, -1] > 0
            for leaf in self.mask_leaves
        ]
        return concatenate(newest, 1)

    @cached_property
    def observation_fields(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        """The unbatched shape and the dtype of each entry of an observation dict."""
        leaves = self.observations.leaves
        fields = {leaf.name: (leaf.shape, leaf.observation_dtype) for leaf in leaves}
        if self.masked:
            fields[MASK] = ((self.mask_size,), np.dtype(np.bool_))
        return fields


def _leaves(space: spaces.Space, name: str, in_one_of: bool = False) -> Iterator[Leaf]:
    children = children_of(space)
    if isinstance(space, spaces.OneOf):
        in_one_of = True
        yield Leaf(f"{name}.index", spaces.Discrete(len(space.spaces)), in_one_of)
    if children is not None:
        for key, child in children:
            yield from _leaves(child, f"{name}.{key}", in_one_of)
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield Leaf(name, space, in_one_of)
    else:
        kind = type(space).__name__
        hint = _HINTS.get(kind, "use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple")
        raise UsageError(
            f"`{name}` is a {kind} space, and rlapp needs spaces of a fixed size. "
            f"In the environment or a wrapper, {hint}."
        )


def _flatten(space: spaces.Space, value: Any) -> Iterator[Any]:
    children = children_of(space)
    if isinstance(space, Padded):
        yield space.rows(value)
    elif children is None:
        yield hashed(value) if isinstance(space, Words) else value
    elif isinstance(space, spaces.OneOf):
        yield value[0]
        for index, child in children:
            if index == value[0]:
                yield from _flatten(child, value[1])
            else:
                yield from (np.clip(0, *leaf.bounds) for leaf in _leaves(child, ""))
    else:
        for key, child in children:
            yield from _flatten(child, value[key])


def _unflatten(space: spaces.Space, parts: Iterator[Any]) -> Any:
    children = children_of(space)
    if children is None:
        return next(parts)
    if isinstance(space, spaces.OneOf):
        index = next(parts)
        return index, [_unflatten(child, parts) for _, child in children][index]
    values = {key: _unflatten(child, parts) for key, child in children}
    return values if isinstance(space, spaces.Dict) else tuple(values.values())
