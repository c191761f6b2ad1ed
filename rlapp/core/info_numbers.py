"""The numbers in `info`, summed over steps and episodes. Needs no TensorFlow."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MOST_KEYS = 64
_MOST_ITEMS = 256  # Of one dict, looked at in each step.
_MOST_DEPTH = 4
_LONGEST_KEY = 100
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)

EpisodeSums = dict[str, list[float]]  # By key: the sum so far, and the latest value.


@dataclass
class InfoTotals:
    """Sums that can be added across processes and over time."""

    # By key: the sum and count of its values; and over ended episodes, the sum of their sums, and
    # the sum and count of their last values.
    sums: dict[str, list[float]] = field(default_factory=dict)
    episodes: int = 0
    overflowed: bool = False  # Whether a key was left out.

    def add_step(
        self, info: Mapping, episode: EpisodeSums, prefix: str = "", depth: int = 1
    ) -> None:
        for name, value in itertools.islice(info.items(), _MOST_ITEMS):
            if not isinstance(value, _NUMBERS):
                if isinstance(value, Mapping) and depth < _MOST_DEPTH:
                    self.add_step(value, episode, f"{prefix}{name}.", depth + 1)
                if not (getattr(value, "shape", None) == () and _is_real(value)):
                    continue
            key, value = f"{prefix}{name}", _as_float(value)
            if math.isfinite(value) and (total := self.sums.get(key) or self._admit(key)):
                total[0] += value
                total[1] += 1
                if key in episode or len(episode) < MOST_KEYS:
                    own = episode.setdefault(key, [0.0, 0.0])
                    own[0] += value
                    own[1] = value

    def end_episode(self, episode: EpisodeSums) -> None:
        self.episodes += 1
        for key, (total, last) in episode.items():
            self._add(key, [0.0, 0.0, total, last, 1.0])

    def add(self, other: "InfoTotals") -> None:
        self.episodes += other.episodes
        self.overflowed |= other.overflowed
        for key, terms in other.sums.items():
            self._add(key, terms)

    def means(self) -> dict[str, float]:
        """By tag. An episode in which a key never came has a sum of 0, and no last value."""
        means = {}
        for key, (total, steps, episode_total, last, episodes) in sorted(self.sums.items()):
            if steps:
                means[f"info/{key}"] = total / steps
            if episodes:
                means[f"info_sum/{key}"] = episode_total / self.episodes
                means[f"info_last/{key}"] = last / episodes
        return {tag: mean for tag, mean in means.items() if math.isfinite(mean)}

    def _add(self, key: str, terms: list[float]) -> None:
        if total := self.sums.get(key) or self._admit(key):
            total[:] = [a + b for a, b in zip(total, terms, strict=True)]

    def _admit(self, key: str) -> list[float] | None:
        if len(self.sums) >= MOST_KEYS:
            self.overflowed = True
        elif len(key) <= _LONGEST_KEY and key.isprintable():
            return self.sums.setdefault(key, [0.0] * 5)
        return None


def _is_real(array: Any) -> bool:
    return np.asarray(array).dtype.kind in "biuf"


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf
