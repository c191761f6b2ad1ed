"""One run of a study: its folder, and what came of it."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rlapp.configs.loader import differences, read_config, with_overrides
from rlapp.configs.schema import METRICS as BUILT_IN_METRICS
from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.lookup import CHECKPOINTS, CONFIG
from rlapp.runs.storage.metrics import METRICS, read_metrics
from rlapp.runs.storage.run_folder import RunFolder

EVAL_RETURN = "eval/mean_reward"
GAME_TAGS = ("eval/wins", "eval/draws", "eval/losses")


class Objective(NamedTuple):
    """What a study compares runs by."""

    tag: str = EVAL_RETURN
    minimize: bool = False


def objective(config: Config) -> Objective:
    """`eval.metric` if that is a number in `info`, and otherwise the return."""
    settings = config.eval
    if not settings.episodes:
        raise UsageError("A study compares runs by their evaluations. Raise eval.episodes from 0.")
    if settings.metric in BUILT_IN_METRICS:
        return Objective(minimize=settings.minimize and settings.metric.endswith("return"))
    return Objective(f"eval/{settings.metric}", settings.minimize)


@dataclass(eq=False)
class Job:
    config: Config
    folder: Path
    error: str | None = None  # Why the latest attempt failed.

    @property
    def log_path(self) -> Path:
        return self.folder / "train.log"

    @property
    def result_path(self) -> Path:
        return self.folder / "result.json"

    def result(self) -> dict[str, Any] | None:
        """What `rlapp train --json` printed, once the run has finished."""
        try:
            return json.loads(self.result_path.read_bytes())
        except (OSError, ValueError):
            return None

    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.folder) if (self.folder / METRICS).exists() else []

    def evaluations(self) -> list[dict[str, Any]]:
        return [row for row in self.metrics() if EVAL_RETURN in row]

    def final_score(self) -> float | None:
        """Of its last evaluation, by the study's objective, once the run has finished."""
        rows = self.evaluations() if self.result() else []
        return rows[-1].get(objective(self.config).tag) if rows else None

    def final_games(self) -> list[int] | None:
        """In a two-player game, the wins, draws and losses of that evaluation."""
        last = self.evaluations()[-1] if self.final_score() is not None else {}
        return [int(last[tag]) for tag in GAME_TAGS] if GAME_TAGS[0] in last else None

    def share_done(self) -> float:
        rows = self.metrics()
        return min(rows[-1]["step"] / self.config.steps, 1.0) if rows else 0.0

    def check_folder(self) -> None:
        """Refuses a folder that holds training done with other settings."""
        if self.metrics() or any((self.folder / CHECKPOINTS).glob("*")):
            changed = differences(read_config(self.folder / CONFIG), self.config)
            if changed:
                raise UsageError(
                    f"{self.folder} was trained with other settings ({', '.join(changed[:5])}). "
                    "Give the same ones to go on, or choose another --run-dir."
                )

    def prepare(self) -> None:
        """Leaves a run folder that `rlapp train --resume` starts or continues."""
        self.check_folder()
        if not (self.folder / CONFIG).exists():
            RunFolder.create(self.config, self.folder).close()
        elif read_config(self.folder / CONFIG) != self.config:  # It never took a step.
            with RunFolder.open(self.folder) as folder:
                folder.write_config(self.config)


def missing_score(job: Job) -> str:
    tag = objective(job.config).tag
    return job.error or f"It ended without {'an evaluation' if tag == EVAL_RETURN else tag}."


def seeded_jobs(config: Config, seeds: int, folder: Path) -> list[Job]:
    """A job for each of `seeds` seeds, counting up from the config's."""
    return [
        Job(with_overrides(config, {"seed": seed}), folder / f"seed-{seed}")
        for seed in range(config.seed, config.seed + seeds)
    ]


def make_study_folder(folder: Path) -> None:
    with files.writing_in(folder):
        if (folder / METRICS).exists():
            raise UsageError(f"{folder} is the folder of a single run. Choose another --run-dir.")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # Fails now if nothing can be written.
