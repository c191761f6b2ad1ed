"""The named inputs and outputs of an exported policy. Needs no TensorFlow."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlapp.spaces.description import MASK, EnvDescription, Leaf

CARRY = "memory"  # What exported models call it.
_PADDED = "a row for each thing: 1, then the thing as `spaces.flatten` gives it; then rows of zeros"
_WORDS = (
    "1 at crc32(term) % 256 for each word or mark of the case-folded text, and for each two "
    "neighbours joined by a space"
)


@dataclass(frozen=True)
class Port:
    """One input or output: a batch of `shape`, in `dtype`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    meaning: str
    leaf: Leaf | None = None
    initial: np.ndarray | None = None  # Of a carry, at an episode's first step.
    has_any_rows: bool = False  # Whether the first axis of `shape` may have another length.

    @property
    def batch_shape(self) -> list[int | None]:
        return [None, None, *self.shape[1:]] if self.has_any_rows else [None, *self.shape]

    def describe(self) -> dict[str, Any]:
        fields = {"name": self.name, "shape": self.batch_shape, "dtype": self.dtype.name}
        if self.leaf is not None:
            fields |= {"path": self.leaf.name, "space": " ".join(str(self.leaf.space).split())}
        if self.initial is not None and self.initial.any():
            fields["initial"] = self.initial.tolist()
        return fields | {"meaning": self.meaning}


class Signature:
    """One port for each leaf of the spaces, then the mask and the carry where they apply."""

    def __init__(
        self,
        description: EnvDescription,
        carry: Mapping[str, np.ndarray],
        sets: Container[str] = (),
    ) -> None:
        """`carry` holds the first value of each of its leaves, by its path from `CARRY`.

        `sets` names the observation's fields that take any number of rows.
        """
        self.description = description
        self.observations = _ports(description.observations.leaves, "the raw observation", sets)
        self.actions = _ports(
            description.actions.leaves, "the action to pass to the environment", ()
        )
        self.inputs, self.outputs = list(self.observations), list(self.actions)
        if description.masked:
            meaning = "true for each legal choice, lowest first; one discrete element after another"
            shape = (description.mask_size,)
            self.inputs.append(
                Port(MASK, shape, np.dtype(bool), meaning, has_any_rows=MASK in sets)
            )
        self.carries: list[tuple[Port, Port]] = []  # Each input, and the output that feeds it.
        for path, first in carry.items():
            name = _port_name(path, [port.name for port, _ in self.carries])
            start = "`initial`" if first.any() else "zeros"
            meaning = f"{start} at an episode's first step, then the last step's next_{name}"
            given = Port(name, first.shape, first.dtype, meaning, initial=first)
            returned = Port(f"next_{name}", first.shape, first.dtype, f"the next step's {name}")
            self.carries.append((given, returned))
            self.inputs.append(given)
            self.outputs.append(returned)


def _ports(leaves: Sequence[Leaf], meaning: str, sets: Container[str]) -> list[Port]:
    ports: dict[str, Port] = {}
    for leaf in leaves:
        name = _port_name(leaf.name, ports)
        said = _WORDS if leaf.is_text else _PADDED if leaf.is_stand_in else meaning
        ports[name] = Port(
            name, leaf.shape, leaf.space.dtype, said, leaf, has_any_rows=leaf.name in sets
        )
    return list(ports.values())


def _port_name(path: str, taken: Container[str]) -> str:
    # The runtimes take inputs as keyword arguments, and some converters fold their case.
    name = re.sub(r"[^a-z0-9]", "_", path.lower())
    while name in taken or name == MASK:
        name += "_"
    return name
