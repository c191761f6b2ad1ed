"""Variables as named arrays, for checkpoints."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rlapp.errors import CheckpointError


def named_leaves(nest: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of nested dicts, tuples and lists, by their paths: `a/b/0`."""
    children = _children(nest)
    if children is None:
        return {prefix: nest}
    return {
        name: leaf
        for key, child in children.items()
        for name, leaf in named_leaves(child, f"{prefix}/{key}" if prefix else str(key)).items()
    }


def under(arrays: Mapping[str, np.ndarray], folder: str) -> dict[str, np.ndarray]:
    """The arrays whose names start with `folder/`, by the rest of their names."""
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def find_variables(owner: Any, besides: Iterable[Any]) -> dict[str, tf.Variable]:
    """The variables that `owner` holds in attributes, containers, layers and helper objects."""
    seen = {id(variable) for variable in besides}
    found = {}

    def visit(value: Any, path: str) -> None:
        value = value.value if isinstance(value, keras.Variable) else value
        if id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, tf.Variable):
            found[path] = value
        else:
            for key, child in _members(value).items():
                visit(child, f"{path}/{key}" if path else str(key))

    visit(owner, "")
    return found


def read_variables(nest: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(variable.numpy()) for name, variable in named_leaves(nest).items()}


def assign_variables(nest: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Sets every variable of `nest` from `arrays`, or none of them."""
    variables: dict[str, tf.Variable] = named_leaves(nest)
    for name, variable in variables.items():
        found = arrays[name].shape if name in arrays else "nothing"
        if found != tuple(variable.shape):
            raise CheckpointError(
                f"The checkpoint does not fit these networks: `{name}` should have the shape "
                f"{tuple(variable.shape)}, and it holds {found}. Use the `network` settings, and "
                "the encoder, that it was trained with."
            )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def _children(nest: Any) -> Mapping[Any, Any] | None:
    if hasattr(nest, "_asdict"):
        return nest._asdict()
    if isinstance(nest, list | tuple):
        return dict(enumerate(nest))
    return nest if isinstance(nest, Mapping) else None


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, keras.Layer):
        return dict(enumerate(value.weights))
    if isinstance(value, tf.Module | keras.Optimizer):
        return dict(enumerate(value.variables))
    if isinstance(value, type):
        return {}
    if (children := _children(value)) is not None:
        return children
    # Functions, modules and traced graphs lead to all of the program.
    opaque = type(value).__module__.partition(".")[0] in ("builtins", "tensorflow")
    return {} if opaque else getattr(value, "__dict__", {})
