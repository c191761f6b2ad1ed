"""Plain data as JSON text that keeps its types. Reading it runs no code, whoever wrote it."""

import base64
import io
import json
from typing import Any

import numpy as np

_AS_THEY_ARE = (type(None), bool, int, float, str)


def dumps(value: Any) -> str:
    """Raises `TypeError` for all else, subclasses too: they would come back as another type."""
    try:
        return json.dumps(_encode(value))
    except RecursionError:
        raise TypeError("it contains itself") from None


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_decode)


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is list:
        return [_encode(item) for item in value]
    if kind is tuple:
        return {"tuple": [_encode(item) for item in value]}
    if kind is dict:
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind is not np.ndarray and not isinstance(value, np.generic):
        raise TypeError(f"it has a value of the type `{kind.__name__}`")
    if value.dtype.hasobject:
        raise TypeError("it has an array of Python objects")
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return {"array" if kind is np.ndarray else "scalar": base64.b64encode(file.getvalue()).decode()}


def _decode(tagged: dict[str, Any]) -> Any:
    [(tag, content)] = tagged.items()
    if tag == "tuple":
        return tuple(content)
    if tag == "dict":
        return dict(content)
    array = np.lib.format.read_array(io.BytesIO(base64.b64decode(content)), allow_pickle=False)
    return {"array": array, "scalar": array[()]}[tag]
