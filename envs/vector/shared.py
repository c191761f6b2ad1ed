"""Arrays that a trainer and its workers see alike.

The memory has no name in any file system, so the system frees it with the last of its processes,
however they end.
"""

import itertools
import math
import mmap
import os
import secrets
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

Specs = Mapping[str, tuple[tuple[int, ...], Any]]  # The shape and the dtype of each array.
_ALIGNMENT = 64


class SharedMemory:
    """It is made before the workers, which inherit its descriptor, and can be sent to them."""

    def __init__(self) -> None:
        self._specs: Specs = {}
        self._tag = f"rlapp-{secrets.token_hex(16)}"  # Windows finds it by this instead.
        self.descriptors: list[int] = []
        if hasattr(os, "memfd_create"):
            self.descriptors.append(os.memfd_create("rlapp"))
        elif sys.platform != "win32":
            with tempfile.TemporaryFile() as file:
                self.descriptors.append(os.dup(file.fileno()))

    def allocate(self, specs: Specs) -> dict[str, np.ndarray]:
        """Zeros. Call it once, in the process that made this."""
        self._specs = specs
        for descriptor in self.descriptors:
            os.ftruncate(descriptor, self._offsets()[-1])
        return self.arrays()

    def arrays(self) -> dict[str, np.ndarray]:
        *offsets, size = self._offsets()
        if sys.platform == "win32":
            memory = mmap.mmap(-1, size, tagname=self._tag)
        else:
            memory = mmap.mmap(self.descriptors[0], size)
        places = zip(self._specs.items(), offsets, strict=True)
        return {name: np.ndarray(*spec, memory, offset) for (name, spec), offset in places}

    def close(self) -> None:
        """Arrays that are still in use stay valid."""
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _offsets(self) -> list[int]:
        sizes = (math.prod(x) * np.dtype(dtype).itemsize for x, dtype in self._specs.values())
        padded = ((size // _ALIGNMENT + 1) * _ALIGNMENT for size in sizes)
        return list(itertools.accumulate(padded, initial=_ALIGNMENT))  # No map may be empty.
