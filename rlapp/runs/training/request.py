"""What the user asked of `train`, in Python or on the command line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlapp.configs.schema import NO_ENV
from rlapp.errors import UsageError
from rlapp.runs.policy_base import EnvFactory
from rlapp.runs.training.callbacks import Callback, RunState
from rlapp.runs.training.signals import StopSignals


@dataclass
class Request:
    target: str | Path | EnvFactory | None
    overrides: Mapping[str, Any]
    run_dir: Path | None = None
    resume: Path | None = None
    callbacks: Sequence[Callback] = ()
    trust: bool = False
    on_progress: Callable[[RunState], None] = lambda run: None
    signals: StopSignals = field(default_factory=StopSignals)
    can_watch: bool = False  # Set once the environment is known to render.

    @property
    def factory(self) -> EnvFactory | None:
        return self.target if callable(self.target) else None

    def __post_init__(self) -> None:
        if self.resume is None and self.target is None and self.overrides.get("dataset"):
            self.target = NO_ENV
        if self.resume is None and self.target is None:
            raise UsageError(
                "Say what to train: a preset such as `cartpole`, a Gymnasium id or a .toml file. "
                "Or give a --dataset, or go on with a run by --resume RUN_DIR."
            )
        if self.resume and (self.run_dir or (self.target and not self.factory)):
            raise UsageError(
                "A resumed run keeps its own environment and folder. Drop the target and --run-dir."
            )
        if not isinstance(self.target, str | Path | None) and not self.factory:
            raise UsageError(
                f"The target is a {type(self.target).__name__}, and training needs many "
                "environments. Pass a function that makes a new one, such as `lambda: MyEnv()`."
            )
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise UsageError(
                    f"{callback!r} is not a callback. Pass an instance of a subclass of "
                    "rlapp.Callback."
                )
