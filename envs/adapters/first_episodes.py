"""What each row of a vector earns in its first episode after a reset.

Later episodes do not count: rows with short ones would weigh more.
"""

from typing import NamedTuple

import numpy as np

from rlapp.core.metrics.info_numbers import MOST_KEYS, InfoTotals
from rlapp.envs.adapters.batch import Batch


class RowOutcome(NamedTuple):
    total: float
    length: int
    capped: bool
    success: float
    info: InfoTotals


class FirstEpisodes:
    def __init__(self, rows: int) -> None:
        self._in_play = np.ones(rows, bool)
        self._totals, self._lengths = np.zeros(rows), np.zeros(rows, int)
        self._successes = np.full(rows, np.nan)
        self._numbers: dict[str, np.ndarray] = {}  # [3, rows]: the sum, the count and the latest.

    @property
    def are_over(self) -> bool:
        return not self._in_play.any()

    def add_step(self, batch: Batch) -> None:
        in_play = self._in_play
        self._totals[in_play] += batch.reward[in_play]
        self._lengths += in_play
        said = batch.successes()
        self._successes = np.where(in_play & ~np.isnan(said), said, self._successes)
        for key, values in batch.numbers.items():
            # One more than is kept, so that the totals know that they overflowed.
            if key not in self._numbers and len(self._numbers) <= MOST_KEYS:
                self._numbers[key] = np.zeros((3, len(in_play)))
            if key in self._numbers:
                (total, count, last), given = self._numbers[key], in_play & np.isfinite(values)
                total[given] += values[given]
                count += given
                last[given] = values[given]
        self._in_play = in_play & ~batch.ended

    def outcomes(self) -> list[RowOutcome]:
        """A row that is still in play counts as capped."""
        infos = [InfoTotals(episodes=1) for _ in self._in_play]
        for key, terms in self._numbers.items():
            for info, (total, count, last) in zip(infos, terms.T.tolist(), strict=True):
                if count:
                    info.add_terms(key, [total, count, total, last, 1])
        columns = (self._totals, self._lengths, self._in_play, self._successes)
        return list(map(RowOutcome._make, zip(*(x.tolist() for x in columns), infos, strict=True)))
