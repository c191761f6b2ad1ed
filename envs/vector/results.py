"""The arrays that carry a step's results, within a process or from a worker."""

import struct
from collections.abc import Sequence

import numpy as np

from rlapp.spaces.description import EnvDescription

_SIGNALS = {"reward": "f4", "terminated": "i1", "truncated": "?", "again": "?", "success": "f4"}
OUTCOME = np.dtype(list(_SIGNALS.items()), align=True)
pack_outcome = struct.Struct("fb??f").pack_into  # The same record, written sooner than by NumPy.
# What `terminated` holds beside 0 and 1.
LIFE_ENDED = 2  # To be learned as a termination, but the episode goes on.
RESTARTED = -1  # No step was taken: the environment failed, and has started a new episode.
IDLE = -2  # No step was taken: this row of a batch is between episodes.
_ALIGNMENT = 16


def stacked_specs(
    description: EnvDescription, count: int
) -> list[tuple[tuple[int, ...], np.dtype]]:
    """The shape and dtype of each array that `EnvPool.step` returns."""
    pairs = [
        ((2, count, *shape), dtype) for shape, dtype in description.observation_fields.values()
    ]
    return [*pairs, ((len(OUTCOME.names or ()), count), np.dtype(np.float32))]


def restarted_step(observations: Sequence[np.ndarray], rows: list[int] | slice) -> list[np.ndarray]:
    """What a step returns if these rows failed in it, and now stand at a new episode's start."""
    outcomes = np.zeros((len(_SIGNALS), len(observations[0])), np.float32)
    outcomes[1, rows] = RESTARTED
    return [*(np.array([array, array]) for array in observations), outcomes]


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
        self._final_observations = arrays[len(fields) :]
        self._columns = [outcomes[name] for name in OUTCOME.names or ()]
        self.any_ended = False

    def copy_into(self, stacked: Sequence[np.ndarray], rows: slice) -> None:
        """Fills these `rows` of a batch's arrays, which are as `stacked_specs` says."""
        finals = self._final_observations if self.any_ended else self.observations
        for pair, observations, final in zip(stacked, self.observations, finals, strict=False):
            pair[0, rows], pair[1, rows] = observations, final
        stacked[-1][:, rows] = self._columns

    def keep_finals(self, rows: list[int] | None = None) -> None:
        if rows is None:
            self._finals[:] = self._current
        else:
            for final, current in zip(self._final_observations, self.observations, strict=True):
                final[rows] = current[rows]
