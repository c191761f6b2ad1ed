"""What Python programs see of a run: callbacks while it goes, and its result."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlapp.runs.evaluation.report import EvalReport
    from rlapp.runs.policy import Policy


@dataclass(frozen=True)
class TrainResult:
    """How a run ended."""

    run_dir: Path
    # completed, target_return, patience, time_limit, gradient_norm, callback, interrupted, diverged
    status: str
    steps: int
    seconds: float  # In the training loop, over all resumes.
    steps_per_second: float
    eval_return: float | None  # The mean return of the last evaluation.
    weights_sha256: str  # Of the final network weights.

    def to_dict(self) -> dict[str, Any]:
        """What `rlapp train --json` prints."""
        return dataclasses.asdict(self) | {"run_dir": str(self.run_dir)}


@dataclass
class RunState:
    """A run in progress."""

    run_dir: Path
    policy: "Policy"  # Acts with the current weights.
    total_steps: int
    steps: int = 0
    metrics: dict[str, float] = field(default_factory=dict)  # The latest value of each tag.
    logged: dict[str, float] = field(default_factory=dict, repr=False)
    stop_requested: bool = field(default=False, repr=False)

    def log(self, tag: str, value: float) -> None:
        """Adds a value to the next row of metrics.jsonl and TensorBoard."""
        self.metrics[str(tag)] = self.logged[str(tag)] = float(value)

    def stop(self) -> None:
        """Ends the run, after an evaluation and a checkpoint."""
        self.stop_requested = True


class Callback:
    """Subclass this, override what you need, and pass it in `rlapp.train(callbacks=[...])`."""

    def on_update(self, run: RunState) -> None:
        """After each rollout and its update."""

    def on_evaluation(self, run: RunState, report: "EvalReport") -> None:
        """After each evaluation."""

    def on_checkpoint(self, run: RunState, path: Path) -> None:
        """After a checkpoint is safely on disk."""

    def on_end(self, run: RunState, result: TrainResult) -> None:
        """After the last checkpoint."""
