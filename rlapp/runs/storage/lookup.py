"""Finds the checkpoint that a path stands for, even while its run is writing and pruning."""

import logging
import re
from pathlib import Path

from rlapp.errors import RlappError, UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.checkpoints import (
    REPLACED_SUFFIX,
    TRAINING,
    WEIGHTS,
    Checkpoint,
    open_checkpoint,
    surviving_path,
)
from rlapp.runs.storage.manifest import MANIFEST, DamagedCheckpointError
from rlapp.system import paths

CONFIG = "config.toml"
CHECKPOINTS = "checkpoints"
_STEP = re.compile(rf"(step-(\d+))(?:{re.escape(REPLACED_SUFFIX)})?")
_READ_ATTEMPTS = 20

logger = logging.getLogger(__name__)


def find_checkpoint(path: str | Path, last: bool = False, *, verify: bool = False) -> Checkpoint:
    """One checkpoint folder, or a run's best (its newest with `last`, or if none is scored).

    The weights are read at once, so a live run may prune the folder afterwards. With `verify`,
    the training state's checksum is checked too.
    """
    path = paths.expanded(path)
    folder = path if path.name == CHECKPOINTS else path / CHECKPOINTS
    with files.as_usage_error(f"Cannot open {path}"):
        for attempts_left in reversed(range(_READ_ATTEMPTS)):
            before = _fingerprint(folder)
            try:
                checkpoint = _choose(path, folder, last)
                checkpoint.verify() if verify else checkpoint.weights()
                break
            except RlappError:
                if not attempts_left or _fingerprint(folder) == before:
                    raise
    return checkpoint


def _choose(path: Path, folder: Path, last: bool) -> Checkpoint:
    if not path.is_dir() or any((path / name).exists() for name in (MANIFEST, WEIGHTS, TRAINING)):
        return open_checkpoint(path)
    steps = step_paths(folder)
    if not steps:
        if (path / CONFIG).exists():
            raise UsageError(
                f"The run {path} has no checkpoint yet. Wait for its first, or continue it with "
                f"`rlapp train --resume {paths.quoted(path)}`."
            )
        raise UsageError(
            f"{path} is neither a run folder nor a checkpoint. {ask_for_one_run(path)}"
        )
    if not last:
        checkpoints, errors = open_all(folder)
        if errors and not all(error.folder.exists() for error in errors):
            raise errors[0]  # Pruned under our eyes, so a better one has just arrived.
        if best := best_of(checkpoints):
            for error in errors:
                logger.warning("Passing over %s: %s.", error.folder, error.fault)
            return best
    return open_checkpoint(steps[-1])


def ask_for_one_run(folder: Path) -> str:
    """Advice for a folder that is no run, and may hold some."""
    if runs := sorted(config.parent for config in folder.glob(f"*/{CONFIG}")):
        return f"Give one run, such as {paths.quoted(runs[-1])}."
    return "Give the folder of a run."


def step_paths(folder: Path) -> list[Path]:
    """Oldest first."""
    matches = (_STEP.fullmatch(path.name) for path in folder.glob("step-*"))
    found = {(int(match[2]), match[1]) for match in matches if match}
    return [folder / name for _, name in sorted(found)]


def _fingerprint(folder: Path) -> object:
    """Changes whenever a checkpoint arrives, is replaced or is pruned."""
    try:
        return {(path.name, path.lstat().st_ino) for path in folder.glob("step-*")}
    except FileNotFoundError:
        return object()


def open_all(folder: Path) -> tuple[list[Checkpoint], list[DamagedCheckpointError]]:
    checkpoints, errors = [], []
    for path in step_paths(folder):
        try:
            checkpoints.append(Checkpoint(surviving_path(path)))
        except DamagedCheckpointError as error:
            errors.append(error)
    return checkpoints, errors


def best_of(checkpoints: list[Checkpoint]) -> Checkpoint | None:
    """Of those that keep the constraints, or else the nearest to that."""

    def rank(checkpoint: Checkpoint) -> tuple[float, float, int]:
        score = (checkpoint.score or 0.0) * (-1 if checkpoint.minimizes else 1)
        return -checkpoint.excess, score, checkpoint.steps

    return max((each for each in checkpoints if each.score is not None), key=rank, default=None)
