"""Copies the arguments of a constructor, which may change what it is given."""

import copy
from typing import Any

import numpy as np

_LARGEST_COPIED = 16 * 2**20  # Bytes of an array. A data set is shared by all instances.


def own_copy(value: Any) -> Any:
    """New containers and arrays, to any depth. Any other object is itself: it may be a socket."""
    return _copy(value, {})


def _copy(value: Any, made: dict[int, Any]) -> Any:
    if id(value) in made:
        return made[id(value)]
    if isinstance(value, dict | list):
        clone = made[id(value)] = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (own := _copy(item, made)) is not item:
                clone[key] = own
        return clone
    if type(value) is tuple:
        return tuple(_copy(item, made) for item in value)
    is_small_array = type(value) is np.ndarray and value.nbytes <= _LARGEST_COPIED
    return copy.copy(value) if is_small_array or isinstance(value, set) else value
