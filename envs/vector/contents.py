"""A bounded look into objects, to tell whether and how a method has changed them."""

import types
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

_MOST_VALUES = 5_000  # The nearest are looked at first.
_MOST_MEMBERS = 256  # Of each container or object.
_MOST_ELEMENTS = 2**16  # Of each array, evenly spread.
_FEW_ELEMENTS = 16  # An array of no more is read as its numbers.
_FEW_PLACES = 4  # More changes than these are told apart only by their attributes.
_NOT_STATE = (type, types.ModuleType, types.FunctionType, types.MethodType)


class _Size(NamedTuple):
    """Of a container."""

    members: int


class _Array(NamedTuple):
    shape: tuple[int, ...]
    identity: int
    checksum: int


class Effect(NamedTuple):
    """What a call was seen to do. It is all zeros if it changed nothing."""

    places: int = 0  # A checksum of where the changes are.
    values: int = 0  # And one of what is there now.
    adds_up: bool = False  # Whether it built on what was there, instead of replacing it.


def contents(objects: Iterable[Any]) -> dict[str, Any]:
    """The value at each path of attributes and keys. State in native code is not seen."""
    waiting = deque((str(index), value) for index, value in enumerate(objects))
    seen, found = set(), dict[str, Any]()
    while waiting and len(found) < _MOST_VALUES:
        path, value = waiting.popleft()
        kind = type(value)  # `isinstance` would ask a proxy, which may call its simulator.
        if issubclass(kind, np.generic):
            value = value.item() if value.dtype.kind in "biuf" else repr(value)
            kind = type(value)
        if issubclass(kind, float):
            found[path] = value if value == value else "NaN"  # NaN is not equal to itself.
        elif issubclass(kind, int | str | bytes | None):
            found[path] = value
        elif issubclass(kind, np.ndarray) and not _is_few_numbers(value):
            sample = np.asarray(value).flat[:: 1 + value.size // _MOST_ELEMENTS]
            found[path] = _Array(value.shape, id(value), zlib.crc32(sample.tobytes()))
        elif issubclass(kind, np.random.Generator):
            found[path] = repr(value.bit_generator.state)
        elif id(value) not in seen:
            seen.add(id(value))
            members = _members(value)
            found[path] = (kind, id(value)) if members is None else _Size(len(members))
            waiting.extend((f"{path}.{key}", item) for key, item in _first_of(members))
    return found


def effect(before: Mapping[str, Any], after: Mapping[str, Any], arguments: list[Any]) -> Effect:
    changed = {path: now for path, now in after.items() if _differs(before.get(path, ...), now)}
    if not changed:
        return Effect()
    paths = list(changed)
    if len(paths) > _FEW_PLACES:
        paths = sorted({".".join(path.split(".")[:2]) for path in paths})
    places, values = (
        zlib.crc32(ascii(each).encode()) or 1
        for each in (paths, list(map(_comparable, changed.values())))
    )
    given = contents(arguments).values()
    adds_up = any(_builds_on(before.get(path), now, given) for path, now in changed.items())
    return Effect(places, values, adds_up)


def _differs(old: Any, new: Any) -> bool:
    if type(old) is _Array and type(new) is _Array:
        return (old.shape, old.checksum) != (new.shape, new.checksum)
    return old != new


def _comparable(value: Any) -> Any:
    """Without what differs from one process to the next."""
    return value.checksum if type(value) is _Array else None if type(value) is tuple else value


def _builds_on(old: Any, new: Any, given: Collection[Any]) -> bool:
    """As `walls.append(n)`, `grid[n] = 1` and `total += n` do, and `walls = given` does not."""
    if type(old) is _Array and type(new) is _Array:
        is_given = any(type(x) is _Array and x.shape == new.shape for x in given)
        return not is_given and (old.identity == new.identity or old.shape != new.shape)
    if isinstance(old, int | float) and isinstance(new, int | float):
        numbers = (x for x in given if isinstance(x, int | float))
        return new not in given and any(new in (old + x, old - x, old * x) for x in numbers)
    return type(old) is _Size and new not in given


def _is_few_numbers(array: np.ndarray) -> bool:
    return array.size <= _FEW_ELEMENTS and array.dtype.kind in "biuf"


def _members(value: Any) -> Collection[Any] | None:
    kind = type(value)
    if issubclass(kind, list | tuple | set | frozenset | deque | dict):
        return value
    if issubclass(kind, np.ndarray):
        return np.asarray(value).ravel().tolist()
    has_attributes = kind.__dictoffset__ and not issubclass(kind, _NOT_STATE)
    return vars(value) if has_attributes else None


def _first_of(members: Collection[Any] | None) -> Iterable[tuple[Any, Any]]:
    if not isinstance(members, dict):
        return enumerate(islice(members or (), _MOST_MEMBERS))
    items = enumerate(islice(members.items(), _MOST_MEMBERS))
    return ((key if type(key) is str else index, item) for index, (key, item) in items)
