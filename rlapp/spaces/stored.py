"""An environment's description as JSON values, and back."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.spaces.bounds import FAR_OUTSIDE, Bounds
from rlapp.spaces.description import EnvDescription, Role, TeamDescription
from rlapp.spaces.sequences import MOST_ITEMS, Padded
from rlapp.spaces.words import Words

_MOST_ELEMENTS = 2**28  # A few bytes of manifest must not ask for all the memory.


def encode_description(description: EnvDescription) -> dict[str, Any]:
    stored = {
        "observation": _encode(description.observation_space),
        "action": _encode(description.action_space),
        "masked": bool(description.masked),
        "players": int(description.players),
        "reading": description.encoding,
        "names_turns": description.names_turns,
    }
    if description.is_of_log:
        stored["is_of_log"] = True
    if description.table:
        stored["table"] = description.table
    if team := description.team:
        stored["team"] = vars(team) | {"parts": list(map(encode_description, team.parts))}
    return stored


def decode_description(stored: dict[str, Any]) -> EnvDescription:
    return EnvDescription(
        _decode(stored["observation"]),
        _decode(stored["action"]),
        bool(stored["masked"]),
        int(stored["players"]),
        int(stored.get("reading", 1)),  # Format 1 had no other.
        names_turns=bool(stored.get("names_turns")),
        is_of_log=bool(stored.get("is_of_log")),
        table=stored.get("table"),
        team=_decode_team(stored["team"]) if "team" in stored else None,
    )


def same_spaces(a: EnvDescription, b: EnvDescription) -> bool:
    """Stricter than Gymnasium's `==`, which ignores the order of a Dict's keys."""
    if a.table and b.table and not same_table(a.table, b.table):
        return False
    if a.is_of_log or b.is_of_log:
        return _shapes(a) == _shapes(b) and _acts_within(a, b) and _acts_within(b, a)
    if min(a.encoding, b.encoding) < 3:
        a, b = (replace(x, observation_space=_as_shown(x.observation_space)) for x in (a, b))
    return encode_description(a) == encode_description(replace(b.encoded_as(a), team=a.team))


def same_table(a: dict[str, Any], b: dict[str, Any]) -> bool:
    return describe_table(a).casefold() == describe_table(b).casefold()


def describe_table(table: dict[str, Any]) -> str:
    def names(part: str) -> str:
        return ", ".join(f"{x} {table['choices'].get(x, '')}".strip() for x in table[part])

    return f"the columns {names('observation')}, and as actions {names('action')}"


def side_by_side(**descriptions: EnvDescription) -> str:
    """A line for each, under its label, to end a message."""
    width = max(map(len, descriptions)) + 2
    return "".join(f"\n  {label + ':':<{width}}{describe(x)}" for label, x in descriptions.items())


def describe(description: EnvDescription) -> str:
    """One line for a message."""
    text = f"observations {description.observation_space}, actions {description.action_space}"
    if description.masked:
        text += ", an action mask"
    if description.players > 1:
        text += f", {description.players} players"
    if description.table:
        text += f", from {describe_table(description.table)}"
    return " ".join(text.split())


def _acts_within(log: EnvDescription, env: EnvDescription) -> bool:
    """Whether the actions that a log shows are near enough to an environment's, to be clipped."""
    if env.is_of_log or not log.is_of_log:
        return True
    return all(
        Bounds.of([own]).overshoot(np.reshape(shown.bounds, (2, -1))).max() <= FAR_OUTSIDE
        for shown, own in zip(log.actions.leaves, env.actions.leaves, strict=True)
        if np.isfinite(shown.bounds).all()
    )


def _shapes(description: EnvDescription) -> list[Any]:
    """All that a log can know of its environment's spaces."""
    kinds = [
        (x.name, x.shape, None if isinstance(x.space, spaces.Box) else np.ravel(x.bounds).tolist())
        for x in (*description.observations.leaves, *description.actions.leaves)
    ]
    return [*description.observation_fields.items(), *kinds, description.mask_size]


def _decode_team(stored: dict[str, Any]) -> TeamDescription:
    return TeamDescription(
        tuple(stored["agents"]),
        tuple(Role(str(name), tuple(agents), int(part)) for name, agents, part in stored["roles"]),
        tuple(map(decode_description, stored["parts"])),
        int(stored["state_size"]),
        stored["has_rivals"],
        tuple(map(int, stored.get("sides", ()))),
    )


def _as_shown(space: Any) -> Any:
    """As a policy from before encoding 3 knows it: a `Dict` had no text and no sequence."""
    if not isinstance(space, spaces.Dict):
        return space
    parts = [(key, _as_shown(x)) for key, x in space.items() if not isinstance(x, Words | Padded)]
    return spaces.Dict([(key, x) for key, x in parts if x != spaces.Dict()])


def _encode(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        # Pairs, because the order matters and a key need not be a string.
        entries = [[_encode_key(key), _encode(child)] for key, child in space.spaces.items()]
        return {"type": "Dict", "entries": entries}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return {"type": kind, "spaces": [_encode(child) for child in space.spaces]}
    if isinstance(space, Words):
        return {"type": "Text"}
    if isinstance(space, Padded):
        things = {"feature": _encode(space.sequence.feature_space), "stack": space.sequence.stack}
        return {"type": "Sequence", **things, "most": space.shape[0], "picked": space.is_picked}
    array = {"shape": [int(side) for side in space.shape or ()], "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **array, "low": _pack(space.low), "high": _pack(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", **array, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"nvec": _pack(space.nvec), "start": _pack(space.start)}
        return {"type": "MultiDiscrete", **array, **counts}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    raise TypeError(f"a {type(space).__name__} space cannot be stored")


def _decode(stored: dict[str, Any]) -> spaces.Space:
    kind = stored["type"]
    if kind == "Dict":
        return spaces.Dict([(key, _decode(child)) for key, child in stored["entries"]])
    if kind in ("Tuple", "OneOf"):
        return getattr(spaces, kind)([_decode(child) for child in stored["spaces"]])
    if kind == "Text":
        return Words()
    if kind == "Sequence":
        sequence = spaces.Sequence(_decode(stored["feature"]), stack=bool(stored["stack"]))
        return Padded(sequence, min(stored["most"], MOST_ITEMS), bool(stored["picked"]))
    if kind == "MultiBinary":
        return spaces.MultiBinary(stored["n"])
    shape, dtype = tuple(stored["shape"]), np.dtype(stored["dtype"])
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ValueError(f"a space of shape {shape} has over {_MOST_ELEMENTS:,} elements")

    def unpack(field: str) -> np.ndarray:
        return np.broadcast_to(np.asarray(stored[field], dtype), shape).copy()

    if kind == "Box":
        return spaces.Box(unpack("low"), unpack("high"), shape, dtype.type)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(unpack("nvec"), dtype.type, start=unpack("start"))
    if kind == "Discrete":
        # Gymnasium 1.1 has only int64, and no such argument.
        options: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype.type}
        return spaces.Discrete(stored["n"], start=stored["start"], **options)
    raise ValueError(f"unknown space type {kind!r}")


def _encode_key(key: Any) -> str | int:
    # Leaves are named by formatting the key, so the text of an unusual key is all that counts.
    return key if type(key) in (str, int) else f"{key}"


def _pack(array: np.ndarray) -> Any:
    """The least nested list that broadcasts to `array`: one number if all are the same."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(0, 1),)]
        if (array == first).all():
            array = first
    return array.item() if array.size == 1 else array.tolist()
