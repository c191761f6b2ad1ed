"""Variables as named arrays, for checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.errors import CheckpointError


def named_leaves(nest: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of nested dicts and named tuples, by their paths: `a/b/c`."""
    if hasattr(nest, "_asdict"):
        nest = nest._asdict()
    if not isinstance(nest, Mapping):
        return {prefix: nest}
    return {
        name: leaf
        for key, child in nest.items()
        for name, leaf in named_leaves(child, f"{prefix}/{key}" if prefix else key).items()
    }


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
