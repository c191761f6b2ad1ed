"""One run of a study: its folder, and what came of it."""

import json
import logging
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rlapp.configs.loader import differences, read_config, to_toml, with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import CHECKPOINTS, CONFIG, open_all, step_paths
from rlapp.runs.storage.metrics import METRICS, logged_rows
from rlapp.runs.storage.named_code import named_code
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.storage.trust import remember
from rlapp.runs.studies import code_versions
from rlapp.runs.studies.own_files import noted, read_notes, update_notes, write_own
from rlapp.system.sources import Fingerprint

logger = logging.getLogger(__name__)

EVAL_RETURN = "eval/mean_reward"
GAME_TAGS = ("eval/wins", "eval/draws", "eval/losses")
UNUSED = ".unused"  # In the name of a run's folder that no longer counts in its study.
FRESH = "fresh"  # In a run's notes: an evaluation after the one that stopped it.
_EVAL_METRIC = "eval/metric"
_RESULT = "result.json"


class Objective(NamedTuple):
    """What a study compares runs by."""

    tag: str = EVAL_RETURN
    minimize: bool = False


def objective(config: Config) -> Objective:
    """`eval.metric`, as a tag of `Job.metrics`."""
    settings = config.eval
    if not settings.episodes:
        raise UsageError("A study compares runs by their evaluations. Raise eval.episodes from 0.")
    tag = EVAL_RETURN if settings.metric == "mean_return" else f"eval/{settings.metric}"
    return Objective(tag, settings.minimize)


@dataclass(eq=False)
class Job:
    config: Config
    folder: Path
    error: str | None = None  # Why the latest attempt failed.

    @property
    def log_path(self) -> Path:
        return self.folder / "train.log"

    def result(self) -> dict[str, Any] | None:
        """What `rlapp train --json` printed, once the run has finished."""
        return _result_in(self.folder)

    def write_result(self, summary: bytes) -> None:
        code_versions.note_sources(self.folder)
        write_own(self.folder / _RESULT, summary)

    def note_failure(self) -> None:
        """So that a plot can tell it from a run that is still going."""
        update_notes(self.folder, failed=True)

    def has_failed(self) -> bool:
        """Whether the latest attempt of an unfinished run did."""
        diverged = any(row.get("train/diverged") for row in self.metrics()[-1:])
        return diverged or read_notes(self.folder).get("failed") is True

    def metrics(self) -> list[dict[str, Any]]:
        """Its log, in which the evaluations have `eval.metric` under that metric's own name."""
        rows = logged_rows(self.folder)
        evaluations = [row for row in rows if EVAL_RETURN in row]
        if not (evaluations and self.config.eval.episodes):
            return rows
        tag = objective(self.config).tag
        for row in evaluations:
            if _EVAL_METRIC in row:
                row.setdefault(tag, row[_EVAL_METRIC])
        if tag == "eval/success_rate" and any(tag in row for row in evaluations):
            for row in evaluations:  # Some environments speak only of a success.
                row.setdefault(tag, 0.0)
        last = evaluations[-1]
        if tag.endswith("_return") and tag not in last:  # A release kept it only in the checkpoint.
            scores = {checkpoint.steps: checkpoint.score for checkpoint in self._checkpoints()}
            if (score := scores.get(last["step"])) is not None:
                last[tag] = score
        return rows

    def evaluations(self) -> list[dict[str, Any]]:
        """If one of them stopped the run, another follows, on episodes that had no say in that."""
        rows = [row for row in self.metrics() if EVAL_RETURN in row]
        fresh = noted(self.folder, FRESH)
        if rows and fresh.get("step") == rows[-1]["step"]:
            rows.append({key: fresh.get(key, value) for key, value in rows[-1].items()})
        return rows

    def final_return(self) -> float | None:
        rows = self.evaluations() if self.result() else []
        return rows[-1][EVAL_RETURN] if rows else None

    def final_score(self) -> float | None:
        """Of its last evaluation, by the study's objective, once the run has finished."""
        rows = self.evaluations() if self.result() else []
        return rows[-1].get(objective(self.config).tag) if rows else None

    def final_excess(self) -> float:
        """How far that evaluation was from keeping the constraints: 0 if it did."""
        return next((row.get("eval/excess", 0.0) for row in self.evaluations()[-1:]), 0.0)

    def final_games(self) -> list[int] | None:
        """In a two-player game, the wins, draws and losses of that evaluation."""
        last = self.evaluations()[-1] if self.final_score() is not None else {}
        return [int(last[tag]) for tag in GAME_TAGS] if GAME_TAGS[0] in last else None

    def share_done(self) -> float:
        rows = logged_rows(self.folder)
        return min(rows[-1]["step"] / self.config.steps, 1.0) if rows else 0.0

    def other_settings(self) -> list[str]:
        """The keys in which the training that its folder holds differs."""
        if not has_trained(self.folder):
            return []
        # The folder may be a stranger's, so its agent is not imported.
        stored = read_config(self.folder / CONFIG, import_agent=False)
        if stored.agent == self.config.agent:  # Its settings then get their types and defaults.
            stored = read_config(self.folder / CONFIG)
        changed = differences(stored, self.config)
        if stored.eval.opponents == () and self.config.eval.opponents is None:
            changed.remove("eval.opponents")  # Resuming a game of format 1 writes that.
        return changed

    def check_folder(self) -> None:
        """Refuses a folder that holds training done with other settings."""
        if has_trained(self.folder) and (changed := self.other_settings() or self._other_names()):
            raise UsageError(
                f"{self.folder} was trained with other settings ({', '.join(changed[:5])}). "
                "Give the same ones to go on, or choose another --run-dir."
            )

    def prepare(self) -> None:
        """Leaves a run folder that `rlapp train --resume` starts or continues."""
        self.check_folder()
        remember(self.config)
        if names := code_versions.changed(code_versions.fingerprints(self.folder)):
            self.set_aside(f"it ran another version of {', '.join(names)}")
        elif not has_trained(self.folder) and (
            self._other_names()
            or any(differences(x.unchecked_config, self.config) for x in self._checkpoints())
        ):
            self.set_aside("its first checkpoint has other settings")
        if not (self.folder / CONFIG).exists():
            RunFolder.create(self.config, self.folder).close()
        if has_trained(self.folder):
            code_versions.note_sources(self.folder)
        else:
            with RunFolder.open(self.folder):
                write_own(self.folder / CONFIG, to_toml(self.config).encode())
        update_notes(self.folder, failed=False)

    def set_aside(self, reason: str) -> None:
        """Keeps its folder under another name, so that it trains again from the start."""
        with files.writing_in(self.folder.parent):
            kept = self.folder.rename(next(files.numbered(f"{self.folder}{UNUSED}")))
        logger.info("%s starts again, as %s. It is kept as %s.", self.folder, reason, kept.name)

    def _checkpoints(self) -> list[Checkpoint]:
        return open_all(self.folder / CHECKPOINTS)[0]

    def _other_names(self) -> list[str]:
        """The code that its checkpoints name, and its config does not. A trainer would run it."""
        names = {name for x in self._checkpoints() for name in named_code(x.unchecked_config)}
        return sorted(names - set(named_code(self.config)))


def has_trained(run: Path) -> bool:
    checkpoints = step_paths(run / CHECKPOINTS)
    return bool(logged_rows(run)) or any(int(x.name.removeprefix("step-")) for x in checkpoints)


def trained_runs(folder: Path, pattern: str) -> list[Path]:
    return [x for x in sorted(folder.glob(pattern)) if UNUSED not in x.name and has_trained(x)]


def code_of(runs: Iterable[Path]) -> list[Fingerprint]:
    """What the results of these runs belong to.

    An unfinished one that met an edit is left out: it starts again once that edit is undone.
    """
    found = {run: code_versions.fingerprints(run) for run in runs}
    finished = [x for run in found if _result_in(run) for x in found[run]]
    reference = code_versions.merged(finished)
    agreeing = (each for each in found.values() if not code_versions.conflicts(reference, each))
    return finished + [x for each in agreeing for x in each]


def _result_in(run: Path) -> dict[str, Any] | None:
    try:
        result = json.loads((run / _RESULT).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return result if isinstance(result, dict) and "status" in result else None


def missing_score(job: Job) -> str:
    metric = job.config.eval.metric
    if job.error or not job.evaluations():
        return job.error or "It ended without an evaluation."
    missing = "success" if metric == "success_rate" else metric
    return f"eval.metric is {metric}, but no {missing} was reported in its last evaluation."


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
