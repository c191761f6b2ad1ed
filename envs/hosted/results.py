"""The arrays that carry a step's results, within a process or from a worker."""

import struct

import numpy as np

from rlapp.core.spaces import EnvDescription

OUTCOME = np.dtype(
    [("reward", "f4"), ("terminated", "?"), ("truncated", "?"), ("success", "f4")], align=True
)
pack_outcome = struct.Struct("f??f").pack_into  # The same record, written sooner than by NumPy.
_ALIGNMENT = 16


class Results:
    """A step's results for `count` environments, in one buffer that a worker sends as it is.

    Outcomes come first. Final observations come last, and are sent only if an episode ended.
    """

    def __init__(self, description: EnvDescription, count: int) -> None:
        fields = list(description.observation_fields.values())
        specs = [((), OUTCOME), *fields, *fields]
        sizes = [count * int(np.prod(shape)) * dtype.itemsize for shape, dtype in specs]
        offsets = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)])
        self.whole = np.zeros(offsets[-1], np.uint8).data
        self.without_finals = self.whole[: offsets[1 + len(fields)]]
        self._current = self.without_finals[offsets[1] :]
        self._finals = self.whole[len(self.without_finals) :]

        outcomes, *arrays = (
            np.ndarray((count, *shape), dtype, self.whole, offset)
            for (shape, dtype), offset in zip(specs, offsets, strict=False)
        )
        self.observations = arrays[: len(fields)]
        columns = [outcomes[name] for name in OUTCOME.names or ()]
        self._columns = {
            False: [*self.observations, *self.observations, *columns],
            True: [*arrays, *columns],
        }
        self.any_ended = False

    @property
    def columns(self) -> list[np.ndarray]:
        """Observations, final observations, reward, terminated, truncated and success."""
        return self._columns[self.any_ended]

    def keep_finals(self) -> None:
        self._finals[:] = self._current
