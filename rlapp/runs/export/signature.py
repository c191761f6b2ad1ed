"""The named inputs and outputs of an exported policy. Needs no TensorFlow."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlapp.core.spaces import MASK, EnvDescription, Leaf

MEMORY = "memory"
NEXT_MEMORY = "next_memory"


@dataclass(frozen=True)
class Port:
    """One input or output: a batch of `shape`, in `dtype`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    meaning: str
    leaf: Leaf | None = None

    def describe(self) -> dict[str, Any]:
        fields = {"name": self.name, "shape": [None, *self.shape], "dtype": self.dtype.name}
        if self.leaf is not None:
            fields |= {"path": self.leaf.name, "space": " ".join(str(self.leaf.space).split())}
        return fields | {"meaning": self.meaning}


class Signature:
    """One port for each leaf of the spaces, then the mask and the memory where they apply."""

    def __init__(self, description: EnvDescription, memory_size: int) -> None:
        self.description = description
        self.memory_size = memory_size
        self.observations = _ports(description.observations.leaves, "the raw observation")
        self.actions = _ports(description.actions.leaves, "the action to pass to the environment")
        self.inputs, self.outputs = list(self.observations), list(self.actions)
        if description.masked:
            meaning = "true for each legal choice, lowest first; one discrete element after another"
            self.inputs.append(Port(MASK, (description.mask_size,), np.dtype(bool), meaning))
        if memory_size:
            shape, dtype = (memory_size,), np.dtype(np.float32)
            meaning = f"zeros at an episode's first step, then the last step's {NEXT_MEMORY}"
            self.inputs.append(Port(MEMORY, shape, dtype, meaning))
            self.outputs.append(Port(NEXT_MEMORY, shape, dtype, f"the next step's {MEMORY}"))


def _ports(leaves: Sequence[Leaf], meaning: str) -> list[Port]:
    ports: dict[str, Port] = {}
    for leaf in leaves:
        # The runtimes take inputs as keyword arguments, and some converters fold their case.
        name = re.sub(r"[^a-z0-9]", "_", leaf.name.lower())
        while name in ports or name == MASK:
            name += "_"
        ports[name] = Port(name, leaf.shape, leaf.space.dtype, meaning, leaf)
    return list(ports.values())
