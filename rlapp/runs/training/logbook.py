"""Gathers a run's values into rows for its log."""

import logging

import numpy as np

from rlapp.core.loop.training_loop import PHASES
from rlapp.core.metrics.info_numbers import MOST_KEYS, InfoTotals
from rlapp.core.metrics.rollout_tags import joined
from rlapp.runs.storage.metrics import MetricsLog
from rlapp.runs.training.callbacks import RunState

logger = logging.getLogger(__name__)


class Logbook:
    """Keeps `run.metrics` current. Only the chief of a cluster has a `log` to write to."""

    def __init__(self, run: RunState, log: MetricsLog | None, update: dict[str, float]) -> None:
        self._run = run
        self._log = log
        self.update = update  # The values of the latest update.
        self._histograms: dict[str, np.ndarray] = {}
        self._totals = np.zeros(2 + len(PHASES))  # Steps, seconds and phases, since the last row.
        self._info = InfoTotals()  # Since the last row.
        self._rollouts: dict[str, float] = {}  # Since the last row.
        self._warnings: set[str] = set()

    def note_update(
        self,
        scalars: dict[str, float],
        steps: int,
        seconds: float,
        phase_seconds: np.ndarray,
        info: list[InfoTotals],
    ) -> None:
        self._rollouts = joined([self._rollouts, scalars], [float(self._totals[0]), steps])
        self._totals += [steps, seconds, *phase_seconds]
        all_steps, all_seconds, *phases = self._totals.tolist()
        for totals in info:
            self._info.add(totals)
        if self._info.overflowed:
            self.warn_once(f"`info` has over {MOST_KEYS} numbers, and only that many are logged.")
        self.update = scalars | self._rollouts | self._info.means()
        self.update["time/fps"] = all_steps / all_seconds
        for name, spent in zip(PHASES, phases, strict=True):
            self.update[f"time/{name}_seconds"] = spent
        self._run.metrics |= self.update

    def note_evaluation(
        self, scalars: dict[str, float], histograms: dict[str, np.ndarray], seconds: float
    ) -> None:
        self._run.metrics |= scalars
        self._run.logged |= scalars | {"time/evaluation_seconds": seconds}
        self._histograms = histograms

    def write_row(self, seconds: float) -> None:
        if self._log:
            row = self.update | self._run.logged | {"time/time_elapsed": seconds}
            self._log.write(self._run.steps, seconds, row, self._histograms)
        self._run.logged, self._histograms = {}, {}
        self._totals[:], self._info, self._rollouts = 0, InfoTotals(), {}

    def warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning("%s", warning)

    def sync(self) -> None:
        if self._log:
            self._log.sync()
