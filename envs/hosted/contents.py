"""A bounded look into objects, to tell whether a method has changed them."""

import types
import zlib
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import numpy as np

_MOST_VALUES = 5_000  # The nearest are looked at first.
_MOST_MEMBERS = 256  # Of each container or object.
_MOST_ELEMENTS = 2**16  # Of each array, evenly spread.
_NOT_STATE = (type, types.ModuleType, types.FunctionType, types.MethodType)


def contents(objects: Iterable[Any]) -> list[Any]:
    """Equal to an earlier one if no attribute differs. State in native code is not seen."""
    waiting, seen, found = deque(objects), set(), list[Any]()
    while waiting and len(found) < _MOST_VALUES:
        value = waiting.popleft()
        kind = type(value)  # `isinstance` would ask a proxy, which may call its simulator.
        if issubclass(kind, float | np.generic):
            found.append(repr(value))  # NaN is not equal to itself.
        elif issubclass(kind, int | str | bytes | None):
            found.append(value)
        elif issubclass(kind, np.ndarray):
            sample = np.asarray(value).flat[:: 1 + value.size // _MOST_ELEMENTS]
            found.append((value.shape, zlib.crc32(sample.tobytes())))
        elif issubclass(kind, np.random.Generator):
            found.append(repr(value.bit_generator.state))
        elif id(value) not in seen:
            seen.add(id(value))
            members = _members(value)
            found.append(id(value) if members is None else len(members))
            waiting.extend(islice(() if members is None else members, _MOST_MEMBERS))
    return found


def _members(value: Any) -> Collection[Any] | None:
    kind = type(value)
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return value
    if issubclass(kind, dict):
        return value.values()
    has_attributes = kind.__dictoffset__ and not issubclass(kind, _NOT_STATE)
    return vars(value).values() if has_attributes else None
