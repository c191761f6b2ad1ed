"""Evaluates and films the policy while it trains."""

import dataclasses
import logging

from rlapp.core.randomness import derive_seed
from rlapp.core.replica_group import ReplicaGroup
from rlapp.errors import RlappError
from rlapp.runs.evaluation.evaluate import evaluate
from rlapp.runs.evaluation.report import EvalReport
from rlapp.runs.training.callbacks import RunState
from rlapp.runs.training.signals import StopSignals

logger = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, run: RunState, group: ReplicaGroup, signals: StopSignals) -> None:
        self._run = run
        self._group = group
        self._settings = run.policy.config.eval
        # Not the episodes of `rlapp eval`, whose score would then favour the chosen checkpoint.
        self._seed = derive_seed(run.policy.config.seed, "evaluation", bits=31)
        # The workers of a cluster stop only together, between the learner's calls.
        self._check_signals = signals.check if group.workers == 1 else None
        self._warned_of_no_success = False

    def evaluate(self) -> tuple[EvalReport, float]:
        """The chief's report and score.

        Every worker plays, so that none sits waiting long enough to take the chief for dead.
        """
        own = self._play(self._settings.episodes)
        report = EvalReport(**self._group.from_chief(dataclasses.asdict(own)))
        if self._settings.metric == "success_rate" and report.success_rate is None:
            if not self._warned_of_no_success:
                logger.warning(
                    "eval.metric is success_rate, but no episode had `success` or `is_success` in "
                    "its `info`. Such an evaluation scores 0."
                )
            self._warned_of_no_success = True
            return report, 0.0
        return report, report.metric(self._settings.metric)

    def film(self) -> None:
        """A video that cannot be made does not cost the run."""
        if self._group.is_chief:
            path = self._run.run_dir / "videos" / f"step-{self._run.steps:09d}.mp4"
            try:
                path.parent.mkdir(exist_ok=True)
                self._play(1, video=str(path))
            except (RlappError, OSError) as error:
                logger.warning("No video at step %s: %s", f"{self._run.steps:,}", error)

    def _play(self, episodes: int, video: str | None = None) -> EvalReport:
        return evaluate(
            self._run.policy,
            episodes,
            seed=self._seed,
            video=video,
            on_progress=self._check_signals,
        )
