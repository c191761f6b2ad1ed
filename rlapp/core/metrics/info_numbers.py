"""The numbers in `info`, summed over steps and episodes. Needs no TensorFlow."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MOST_KEYS = 64
NOT_COUNTED = -1.0  # As an episode's success: it is no part of the success rate.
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
            self.add_terms(key, [0.0, 0.0, total, last, 1.0])

    def add(self, other: "InfoTotals") -> None:
        self.episodes += other.episodes
        self.overflowed |= other.overflowed
        for key, terms in other.sums.items():
            self.add_terms(key, terms)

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

    def add_terms(self, key: str, terms: list[float]) -> None:
        if total := self.sums.get(key) or self._admit(key):
            total[:] = [a + float(b) for a, b in zip(total, terms, strict=True)]

    def _admit(self, key: str) -> list[float] | None:
        if len(self.sums) >= MOST_KEYS:
            self.overflowed = True
        elif len(key) <= _LONGEST_KEY and key.isprintable():
            return self.sums.setdefault(key, [0.0] * 5)
        return None


class InfoByRow:
    """Keeps the totals of a batch whose numbers come as arrays."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._episodes: dict[str, np.ndarray] = {}  # [2, rows]: the sum so far, the latest or NaN.

    def add_step(
        self,
        totals: InfoTotals,
        rows: slice,
        numbers: dict[str, np.ndarray],
        active: np.ndarray,
        ended: np.ndarray,
    ) -> None:
        for key, values in numbers.items():
            if key not in self._episodes and len(self._episodes) < MOST_KEYS:
                self._episodes[key] = np.repeat([[0.0], [np.nan]], self._rows, axis=1)
            totals.overflowed |= key not in self._episodes
            if key in self._episodes:
                total, last = self._episodes[key][:, rows]
                given = active & np.isfinite(values)
                total[given] += values[given]
                last[given] = values[given]
                totals.add_terms(key, [values[given].sum(), given.sum(), 0, 0, 0])
        if count := np.count_nonzero(ended):
            totals.episodes += int(count)
            for key, kept in self._episodes.items():
                total, last = kept[:, rows]
                given = ended & np.isfinite(last)
                terms = [0, 0, total[given].sum(), last[given].sum(), given.sum()]
                totals.add_terms(key, terms)
                total[ended], last[ended] = 0.0, np.nan

    def forget_episodes(self) -> None:
        self._episodes.clear()


def numbers_in(info: Mapping) -> dict[str, float]:
    """Those of one step, by their dotted keys."""
    episode: EpisodeSums = {}
    InfoTotals().add_step(info, episode)
    return {key: last for key, (_, last) in episode.items()}


def number_in(info: Mapping, key: str) -> float:
    """NaN if there is none."""
    value = info.get(key)
    return _as_float(value) if isinstance(value, _NUMBERS) else numbers_in(info).get(key, math.nan)


def success_in(info: Mapping) -> Any:
    """Under either of its usual names, or None."""
    said = info.get("success")
    return info.get("is_success") if said is None else said


def _is_real(array: Any) -> bool:
    return np.asarray(array).dtype.kind in "biuf"


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf
