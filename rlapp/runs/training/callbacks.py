"""What Python programs see of a run: callbacks while it goes, and its result."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlapp.core.env_call import EnvCall
from rlapp.errors import UsageError

if TYPE_CHECKING:
    from rlapp.core.environment import Environment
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
    # As an evaluation's JSON has them, for the best checkpoint.
    constraints: list[dict[str, Any]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """What `rlapp train --json` prints."""
        values = dataclasses.asdict(self) | {"run_dir": str(self.run_dir)}
        return {key: x for key, x in values.items() if x or key != "constraints"}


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
    envs: Sequence["Environment"] = field(default=(), repr=False)  # Of this process's replicas.

    def log(self, tag: str, value: float) -> None:
        """Adds a value to the next row of metrics.jsonl and TensorBoard."""
        self.metrics[str(tag)] = self.logged[str(tag)] = float(value)

    def stop(self) -> None:
        """Ends the run, after an evaluation and a checkpoint."""
        self.stop_requested = True

    def set_env_attr(self, name: str, value: Any) -> None:
        """Sets an attribute of every training instance, on the outermost layer that has it.

        The value is plain data. It survives a resume and a restarted instance.
        """
        self._call(EnvCall.of(name, True, (value,), {}))

    def call_env(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls a method of every training instance, or reads an attribute. Returns each result.

        The arguments are plain data. After a resume or a restart, new instances are given the
        calls again, in their order, but for those with no arguments that changed nothing.
        """
        return self._call(EnvCall.of(name, False, args, kwargs))

    def _call(self, call: EnvCall) -> list[Any]:
        if not self.envs:
            raise UsageError(f"`{call.name}` is out of reach: the run's environments are closed.")
        with ExitStack() as calls:  # If one replica fails, all undo it.
            answers = [calls.enter_context(env.call(call, self.steps == 0)) for env in self.envs]
        return [result for results in answers for result in results]


class Callback:
    """Subclass this, override what you need, and pass it in `rlapp.train(callbacks=[...])`."""

    def on_start(self, run: RunState) -> None:
        """Before the first rollout. Also after a resume, where `run.steps` is not 0."""

    def on_update(self, run: RunState) -> None:
        """After each rollout and its update."""

    def on_evaluation(self, run: RunState, report: "EvalReport") -> None:
        """After each evaluation."""

    def on_checkpoint(self, run: RunState, path: Path) -> None:
        """After a checkpoint is safely on disk."""

    def on_end(self, run: RunState, result: TrainResult) -> None:
        """After the last checkpoint."""
