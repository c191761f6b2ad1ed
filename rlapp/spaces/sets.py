"""Which observations are sets: rows of things in no order. Needs no TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.spaces.description import EnvDescription, Leaf
from rlapp.spaces.nested import with_parts
from rlapp.spaces.sequences import Padded, leaf_name

_FEWEST_ROWS, _MOST_OTHER_ACTIONS = 4, 4  # Of what is suggested as a set.
_MOST_TABLES = 16


def may_be_sets(description: EnvDescription) -> list[Leaf]:
    """Tables stay apart for this, unless there are so many that they must be packed."""
    tables = [leaf for leaf in description.seen_leaves if _has_rows(leaf)]
    return [x for x in tables if len(tables) <= _MOST_TABLES or isinstance(x.space, Padded)]


def set_leaves(description: EnvDescription, config: Config) -> list[Leaf]:
    named = {*_names(config.network.items), *_names(config.network.picks)}
    return [x for x in may_be_sets(description) if isinstance(x.space, Padded) or x.name in named]


def picked_leaf(description: EnvDescription, config: Config) -> Leaf | None:
    """The set whose rows the first actions stand for."""
    named = _names(config.network.picks)
    fitting = (x for x in may_be_sets(description) if _may_be_picked(x, description))
    return next((leaf for leaf in fitting if leaf.name in named), None)


def beside_sets(description: EnvDescription, config: Config) -> set[str]:
    """The leaves that networks are not given as they are: a mask of picks goes with its rows."""
    masks = description.mask_copies if picked_leaf(description, config) else ()
    return {leaf.name for leaf in masks}


def check_sets(descriptions: Sequence[EnvDescription], config: Config) -> None:
    """Refuses a key that fits none of the descriptions, which are those of all roles."""
    leaves = [(leaf, each) for each in descriptions for leaf in each.seen_leaves]
    tables = [(leaf, each) for each in descriptions for leaf in may_be_sets(each)]
    fitting = {
        "items": [leaf.name for leaf, _ in tables],
        "picks": [leaf.name for leaf, each in tables if _may_be_picked(leaf, each)],
    }
    needs = "a Sequence, or a Box of the shape (rows, features)"
    if len(tables) < sum(_has_rows(leaf) for leaf, _ in leaves):
        needs += f" that is one of at most {_MOST_TABLES} such"
    wanted = {"items": needs, "picks": f"{needs}, and a Discrete action with a choice for each row"}
    for setting, names in fitting.items():
        for name in set(_names(getattr(config.network, setting))) - set(names):
            shapes = [leaf.shape for leaf, _ in leaves if leaf.name == name]
            fault = f"has the shape {shapes[0]}" if shapes else "is not in the observation"
            keys = ", ".join(dict.fromkeys(map(_key, names)))
            raise UsageError(
                f"network.{setting} names `{_key(name)}`, which {fault}. It needs "
                f"{wanted[setting]}. "
                + (f"These would do: {keys}." if keys else "No key would do.")
            )


def suggested_set(description: EnvDescription, config: Config) -> tuple[str, str] | None:
    """A setting and its key, if a table of numbers looks like a set and is not read as one."""
    if config.network.items or config.network.picks or config.frame_stack > 1:
        return None
    if (parts := _parts(description))[1:]:
        return next(filter(None, (suggested_set(part, config) for part in parts)), None)
    tables = [
        leaf
        for leaf in may_be_sets(description)
        if leaf.observation_dtype == "float32"
        if leaf.shape[0] >= _FEWEST_ROWS and all((x == x[0]).all() for x in leaf.bounds)
    ]
    for leaf in tables:
        others = description.mask_size - leaf.shape[0]
        fewest = _FEWEST_ROWS - leaf.shape[0] if isinstance(leaf.space, Padded) else 0
        if _may_be_picked(leaf, description) and fewest <= others <= _MOST_OTHER_ACTIONS:
            return "network.picks", _key(leaf.name)
    boxes = (leaf for leaf in tables if not isinstance(leaf.space, Padded))
    return next((("network.items", _key(leaf.name)) for leaf in boxes), None)


def with_rows(
    description: EnvDescription, config: Config, rows: Mapping[str, int]
) -> EnvDescription:
    """The same spaces with other numbers of rows in these sets, and so with other picks."""
    picked, actions, sizes = picked_leaf(description, config), description.action_space, dict(rows)
    if picked and picked.name in rows:
        count = description.mask_size + rows[picked.name] - picked.shape[0]
        actions = spaces.Discrete(count, start=description.actions.leaves[0].space.start)
        sizes |= dict.fromkeys(beside_sets(description, config), count)

    def resized(name: str, space: Any) -> Any:
        if name not in sizes:
            return space
        shape = (sizes[name], *space.shape[1:])
        if isinstance(space, spaces.MultiBinary):
            return spaces.MultiBinary(shape)
        low, high = Leaf(name, space).bounds
        low, high = (np.broadcast_to(x, shape).copy() for x in (low.min(axis=0), high.max(axis=0)))
        return spaces.Box(low, high, dtype=space.dtype)

    observations = with_parts(description.observation_space, resized)
    return replace(description, observation_space=observations, action_space=actions)


def resizable_leaves(description: EnvDescription, config: Config) -> list[Leaf]:
    return [x for x in set_leaves(description, config) if not isinstance(x.space, Padded)]


def row_counts(description: EnvDescription, config: Config) -> tuple[int, ...]:
    """Of each set that could have another, among the spaces of all agents."""
    counts = []
    for own in _parts(description):
        counts += [leaf.shape[0] for leaf in resizable_leaves(own, config)]
        counts += [own.mask_size] * _only_picks_from_a_sequence(own, config)
    return tuple(counts)


def differs_only_in_rows(trained: EnvDescription, found: EnvDescription, config: Config) -> bool:
    def fits(before: EnvDescription, now: EnvDescription) -> bool:
        if all(_only_picks_from_a_sequence(x, config) for x in (before, now)):
            before = replace(before, action_space=now.action_space)
        rows = {leaf.name: leaf.shape[0] for leaf in resizable_leaves(now, config)}
        resized = with_rows(before, config, rows)
        has_same_fields = [*resized.observation_fields.items()] == [*now.observation_fields.items()]
        return has_same_fields and resized.action_space == now.action_space

    return (
        row_counts(trained, config) != row_counts(found, config)
        and len(_parts(trained)) == len(_parts(found))
        and all(map(fits, _parts(trained), _parts(found)))
    )


def _only_picks_from_a_sequence(description: EnvDescription, config: Config) -> bool:
    """Its rows are always as many, so the actions say how many count."""
    picked = picked_leaf(description, config)
    return bool(picked and picked.is_stand_in and description.mask_size <= picked.shape[0])


def _parts(description: EnvDescription) -> tuple[EnvDescription, ...]:
    return (description.team and description.team.parts) or (description,)


def _names(keys: str | None) -> list[str]:
    return [leaf_name(key.strip()) for key in keys.split(",")] if keys else []


def _key(name: str) -> str:
    return name.removeprefix("observation.")


def _has_rows(leaf: Leaf) -> bool:
    return len(leaf.shape) == 2 and isinstance(leaf.space, spaces.Box | spaces.MultiBinary)


def _may_be_picked(leaf: Leaf, description: EnvDescription) -> bool:
    if not isinstance(description.action_space, spaces.Discrete):
        return False
    return isinstance(leaf.space, Padded) or leaf.shape[0] <= description.mask_size
