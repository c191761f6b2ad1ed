"""Which bounds of a space are real, and which only stand for none. Needs no TensorFlow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlapp.spaces.description import ENCODING, Leaf

FAR_OUTSIDE = 0.2  # Of a range. Rounding and a little noise stay closer to their bound.
_NO_BOUND = 1e18  # From here on lie the stand-ins for infinity: int64's and float32's maximum.
_LIMITS_OF_32_BITS = (2.0**31, 2.0**32)
_ORDINARY = 1e6  # Before encoding 3, all that was larger was taken for no bound.


class Bounds(NamedTuple):
    """Of `E` elements, side by side. Each field is `[E]`."""

    low: np.ndarray  # float64, and finite in float32
    high: np.ndarray
    has_low: np.ndarray
    has_high: np.ndarray
    has_both: np.ndarray

    @classmethod
    def of(cls, leaves: Sequence[Leaf], encoding: int = ENCODING) -> "Bounds":
        largest = float(np.finfo(np.float32).max)
        sides = np.hstack([np.reshape(leaf.bounds, (2, -1)).astype(np.float64) for leaf in leaves])
        low, high = sides = np.clip(sides, -largest, largest)
        size = np.abs(sides)
        if encoding < 3:
            has_low, has_high = size <= _ORDINARY
            return cls(low, high, has_low, has_high, high - low <= _ORDINARY)
        is_real = size.astype(np.float32) < np.float32(_NO_BOUND)
        for limit in _LIMITS_OF_32_BITS:
            is_real &= np.abs(size - limit) > 1
        has_low, has_high = is_real
        return cls(low, high, has_low, has_high, (has_low & has_high) | (high - low <= _ORDINARY))

    def overshoot(self, values: np.ndarray) -> np.ndarray:
        """How far each of `[N, E]` values lies outside, as a share of its range.

        An element without a range is measured against the largest of its values.
        """
        size = np.abs(values).max(axis=0, initial=1.0)
        span = np.where(self.has_both & (self.high > self.low), self.high - self.low, size)
        return np.maximum(np.maximum(self.low - values, values - self.high), 0.0) / span
