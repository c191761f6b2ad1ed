"""When a run evaluates, logs, saves, stops and rolls back. Needs no TensorFlow."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from rlapp.configs.schema import Config
from rlapp.runs.evaluation.report import EvalReport
from rlapp.runs.training.callbacks import TrainResult

# Each status that ends a run, as the summary words it.
ENDINGS = {
    "completed": "it took all its steps",
    "target_return": "an evaluation reached stop.target_return",
    "patience": "stop.patience evaluations in a row brought no better score",
    "time_limit": "it reached stop.seconds",
    "gradient_norm": "the gradient norm fell below stop.gradient_ratio of its first value",
    "callback": "a callback stopped it",
    "interrupted": "it was interrupted",
    "diverged": "training diverged (weights or gradients were NaN or infinite)",
}
# The setting behind each stopping rule, and the value that turns it off.
RULE_SETTINGS: dict[str, tuple[str, Any]] = {
    "target_return": ("stop.target_return", None),
    "patience": ("stop.patience", 0),
    "time_limit": ("stop.seconds", 0),
    "gradient_norm": ("stop.gradient_ratio", 0),
}
_LONGEST_AUTO_LOG_INTERVAL = 25_000
_NORM_SMOOTHING = 0.9


@dataclass
class TrainerState:
    """The trainer's own state, which every checkpoint holds."""

    status: str | None = None  # Why the run ended; None if it can go on.
    seconds: float = 0.0
    # The step at which each was last done.
    evaluated: int = 0
    filmed: int = 0
    logged: int = 0
    saved: int = 0
    eval_return: float | None = None
    best_score: float | None = None
    excess: float = 0.0  # Of the latest evaluation, over the constraints,
    best_excess: float = 0.0  # and of the best.
    constraints: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # Likewise.
    best_constraints: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    dataset_sha256: str | None = None
    baseline: dict[str, float] = dataclasses.field(default_factory=dict)  # Its tags.
    stochastic: bool = False  # Whether the latest evaluation found sampling clearly better.
    seen_metric: str | None = None  # `eval.metric`, once the environment has reported it.
    lead: float = 0.0  # The latest margin of `self_play.py`, under its stored name.
    stale_evaluations: int = 0
    rollbacks: int = 0
    env_restarts: int = 0
    env_changes: int = 0
    # The numbers of the evaluation's episodes that have failed, and are not played again.
    dropped_episodes: list[int] = dataclasses.field(default_factory=list)
    first_gradient_norm: float | None = None
    gradient_norm: float | None = None  # Smoothed.
    # The latest update's values, for a log row that a stop left unwritten.
    update: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**{f.name: data[f.name] for f in dataclasses.fields(cls) if f.name in data})

    def result(self, run_dir: Path, status: str, steps: int, weights_sha256: str) -> TrainResult:
        speed = steps / self.seconds if self.seconds else 0.0
        return TrainResult(
            run_dir,
            status,
            steps,
            self.seconds,
            speed,
            self.eval_return,
            weights_sha256,
            self.best_constraints,
        )

    def note_standing(self, report: EvalReport, margin: float) -> None:
        self.eval_return, self.lead, self.excess = report.mean, margin, report.excess
        self.constraints = list(map(dataclasses.asdict, report.constraints))
        self.stochastic = report.mode == "stochastic"

    def note_score(self, score: float, minimize: bool) -> None:
        best, sign = self.best_score, 1 if minimize else -1
        improved = best is None or (self.excess, sign * score) < (self.best_excess, sign * best)
        self.stale_evaluations = 0 if improved else self.stale_evaluations + 1
        if improved:
            self.best_score, self.best_excess = score, self.excess
            self.best_constraints = self.constraints

    def note_gradient_norm(self, norm: float) -> None:
        if not math.isfinite(norm) or (norm == 0 and self.gradient_norm is None):
            return  # A skipped update, or one with no samples yet.
        if self.gradient_norm is None:
            self.first_gradient_norm = self.gradient_norm = norm
        self.gradient_norm += (1 - _NORM_SMOOTHING) * (norm - self.gradient_norm)

    def rule_met(self, config: Config, just_scored: bool) -> str | None:
        """The stopping rule that ends the run now, if any."""
        stop = config.stop
        if just_scored:
            assert self.eval_return is not None
            reached = stop.target_return is not None and self.eval_return >= stop.target_return
            if reached and not self.excess:
                return "target_return"
            if stop.patience and self.stale_evaluations >= stop.patience:
                return "patience"
        if self.first_gradient_norm and self.gradient_norm is not None:
            vanished = self.gradient_norm < stop.gradient_ratio * self.first_gradient_norm
            return "gradient_norm" if vanished else None
        return None


def may_be_best(config: Config, steps: int) -> bool:
    """A denser network must not be kept as the best of a run that asked for a sparse one."""
    return not config.pruning.sparsity or steps >= config.pruning.end * config.steps


def evaluates_compiled(config: Config, trains_compiled: bool) -> bool:
    """Whether evaluation plays compiled code or a built-in task, which neither crash nor hang."""
    return (
        trains_compiled
        and not (config.eval.env or config.dataset)
        and not isinstance(config.compiled_env, str)
    )


class Timetable:
    """A task is due at the first rollout's end on or after each multiple of its interval."""

    def __init__(self, config: Config) -> None:
        def interval(every: int | Literal["auto"], auto: int) -> int:
            return max(auto, 1) if every == "auto" else every

        self._total = total = config.steps
        self._intervals = {  # By the field of `TrainerState`. 0 is only at the end.
            "saved": interval(config.checkpoint.every, total // 10),
            "logged": interval(config.log.every, min(total // 100, _LONGEST_AUTO_LOG_INTERVAL)),
        }
        if config.eval.episodes:
            self._intervals["evaluated"] = interval(config.eval.every, total // 10)
        if config.eval.video_every is not None:
            self._intervals["filmed"] = config.eval.video_every

    def is_due(self, task: str, state: TrainerState, steps: int, ending: bool) -> bool:
        if task not in self._intervals:
            return False
        last = getattr(state, task)
        return last < steps and (ending or self._next(task, last) <= steps)

    def next_due(self, steps: int) -> int:
        """The next step count at which anything is due."""
        return min(self._next(task, steps) for task in self._intervals)

    def _next(self, task: str, after: int) -> int:
        every = self._intervals[task]
        return min((after // every + 1) * every, self._total) if every else self._total
