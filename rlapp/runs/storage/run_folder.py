"""A run's folder: its lock, its config, and which checkpoints it keeps."""

import logging
import os
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import psutil
import tomli_w
from filelock import FileLock, Timeout

from rlapp.configs.loader import differences, read_config, to_toml
from rlapp.configs.schema import Config
from rlapp.errors import CheckpointError, RlappError, UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.checkpoints import (
    Checkpoint,
    Snapshot,
    clear_unfinished,
    finish_replacement,
    weights_sha256,
    write_checkpoint,
)
from rlapp.runs.storage.lookup import CHECKPOINTS, CONFIG, best_of, open_all, step_paths
from rlapp.runs.storage.manifest import MANIFEST, DamagedCheckpointError
from rlapp.runs.storage.named_code import refuse_unsafe_names
from rlapp.system.paths import quoted

_LOCK = ".lock"

logger = logging.getLogger(__name__)


class RunFolder:
    """The one writer of a run's folder. Get one from `create` or `open`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if (path / _LOCK).is_file() and not _is_lock(path / _LOCK):
            files.set_aside(path / _LOCK)  # Locking a file empties it.
        self._lock = FileLock(path / _LOCK, blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError(
                f"The run folder {path} is in use by another trainer. Wait for it or stop it, "
                "or choose another --run-dir."
            ) from None
        self._lock_file = (path / _LOCK).stat()

    @property
    def _checkpoints(self) -> Path:
        return self.path / CHECKPOINTS

    @classmethod
    def create(cls, config: Config, path: str | Path | None = None) -> Self:
        """Starts a run in a new or empty folder."""
        content = to_toml(config)  # First, so that a config that cannot be stored leaves nothing.
        with files.as_usage_error(f"Cannot create the run folder {path or 'under runs/'}"):
            path = _new_default_folder(config) if path is None else Path(path)
            path.mkdir(parents=True, exist_ok=True)
            if not _is_lock(path / _LOCK):
                _require_empty(path)  # Before the lock's file is put among someone's own.
            folder = cls(path)
            with folder._closed_on_failure():
                _require_empty(path)
                files.clear_temporaries(path)
                files.replace_file(path / CONFIG, content.encode())
                files.sync_folder(path.parent)
        return folder

    @staticmethod
    def require_unused(path: Path) -> None:
        """Refuses early what `create` would refuse. Changes nothing."""
        with files.as_usage_error(f"Cannot create the run folder {path}"):
            if _is_lock(path / _LOCK):
                RunFolder(path).close()
            if path.exists():
                _require_empty(path)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Takes over an earlier run, and tidies what its end left half done."""
        path = Path(path)
        with files.as_usage_error(f"Cannot open the run folder {path}"):
            if not _holds_a_run(path):
                raise UsageError(_not_a_run(path))
            folder = cls(path)
            with folder._closed_on_failure():
                for checkpoint in step_paths(folder._checkpoints):
                    finish_replacement(checkpoint)
                files.clear_temporaries(path)
                clear_unfinished(folder._checkpoints)
        return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.release()

    def follow(self) -> Path:
        """Where the folder is now. If it was renamed, the lock that is open in it shows the way."""
        if not self._is_our_lock(self.path / _LOCK):
            held = (Path(file.path) for file in psutil.Process().open_files())
            moved = next((lock.parent for lock in held if self._is_our_lock(lock)), None)
            if moved is not None:
                logger.warning("The run folder %s is now %s.", self.path, moved)
                self.path = moved
            elif not (self.path / CONFIG).exists():
                raise CheckpointError(
                    f"The run folder {self.path} has been deleted, or moved to another disk. If it "
                    "was moved, resume the run there."
                )
        return self.path

    def config(self) -> Config:
        return read_run_config(self.path)

    def write_config(self, config: Config, saved: Config | None = None) -> None:
        """`saved` is the last checkpoint's. A comment or an edit that would be lost is kept."""
        path, stored = self.path / CONFIG, self.config()
        replaced = set(differences(stored, config))
        try:
            is_edited = not _is_plain(path) or replaced & set(differences(stored, saved or stored))
            if replaced or not is_edited:
                files.replace_file(path, to_toml(config).encode(), keep_copy=bool(is_edited))
        except OSError as error:
            raise RlappError(
                f"Cannot write {self.path / CONFIG}: {files.reason(error)}. "
                "Check the disk's free space and permissions."
            ) from None

    def save(self, snapshot: Snapshot) -> Path:
        """Writes a checkpoint, then prunes to the newest few and the best."""
        path = self._checkpoints / f"step-{snapshot.steps:09d}"
        earlier, _ = open_all(self._checkpoints)
        for checkpoint in earlier:
            # Saving evaluated weights again, say at a stop, must not cost them their score.
            unscored_again = checkpoint.path == path and snapshot.score is None
            if unscored_again and checkpoint.weights_sha256 == weights_sha256(snapshot.weights):
                snapshot = replace(snapshot, score=checkpoint.score, excess=checkpoint.excess)
        write_checkpoint(path, snapshot)
        if not earlier:
            files.sync_folder(self.path)  # `checkpoints/` itself is new.
        self._prune(snapshot.config.checkpoint.keep, path)
        return path

    def best(self) -> Checkpoint | None:
        """The checkpoint with the best score, the later on a tie."""
        return best_of(self.checkpoints())

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        return open_all(self._checkpoints)[0]

    def newest_intact(self) -> Checkpoint | None:
        """The checkpoint to resume from, fully verified. Newer, damaged ones are set aside."""
        damaged: list[DamagedCheckpointError] = []
        for path in reversed(step_paths(self._checkpoints)):
            try:
                checkpoint = Checkpoint(path)
                checkpoint.verify()
            except DamagedCheckpointError as error:
                damaged.append(error)
                continue
            for skipped in damaged:
                _set_aside(skipped, checkpoint)
            return checkpoint
        if damaged:
            # They stay in place, or the next attempt would find none and start from nothing.
            faults = "".join(f"\n  {error.folder.name}: {error.fault}" for error in damaged)
            raise CheckpointError(
                f"Every checkpoint in {self._checkpoints} is damaged. "
                f"Restore one from a copy, or start a new run.{faults}"
            )
        return None

    def _is_our_lock(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), self._lock_file)
        except OSError:
            return False

    def _prune(self, keep: int, just_saved: Path) -> None:
        checkpoints, _ = open_all(self._checkpoints)
        best = best_of(checkpoints)
        for checkpoint in checkpoints[:-keep]:
            if checkpoint is not best and checkpoint.path != just_saved:
                try:
                    if checkpoint.is_as_written():
                        files.remove_folder(checkpoint.path)
                except OSError as error:
                    logger.warning("Cannot remove %s: %s.", checkpoint.path, files.reason(error))

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


def read_run_config(run_dir: Path) -> Config:
    refuse_unsafe_names(read_config(run_dir / CONFIG, import_agent=False), run_dir)
    return read_config(run_dir / CONFIG)


def _set_aside(error: DamagedCheckpointError, intact: Checkpoint) -> None:
    aside = next(files.numbered(f"{error.folder}.damaged"))
    with files.as_usage_error(f"Cannot set the damaged checkpoint {error.folder} aside"):
        error.folder.rename(aside)
    logger.warning(
        "The checkpoint %s is damaged: %s. Falling back to %s; the damaged one is kept as %s.",
        *(error.folder, error.fault, intact.path.name, aside.name),
    )


def _new_default_folder(config: Config) -> Path:
    env, agent = files.safe_name(config.env), files.safe_name(config.agent)
    Path("runs").mkdir(exist_ok=True)
    candidates = files.numbered(f"runs/{env}-{agent}-{time.strftime('%Y%m%d-%H%M%S')}")
    while True:
        path = next(candidates)
        try:
            path.mkdir()  # Atomic: of two runs that start together, one gets each name.
        except FileExistsError:
            continue
        return path


def _is_lock(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _is_plain(config: Path) -> bool:
    """Whether it is laid out as rlapp writes it, and so has no comment."""
    try:
        text = config.read_text(encoding="utf-8")
        return tomli_w.dumps(tomllib.loads(text)) == text
    except ValueError:
        return False


def _holds_a_run(path: Path) -> bool:
    """A config.toml alone may be the user's own. A run's says that it has every setting."""
    if not (path / CONFIG).is_file():
        return False
    has_begun = step_paths(path / CHECKPOINTS) or _is_lock(path / _LOCK)
    return bool(has_begun) or (path / CONFIG).read_bytes().startswith(b"preset = false")


def _require_empty(path: Path) -> None:
    names = {child.name for child in path.iterdir()} - (
        {_LOCK} if _is_lock(path / _LOCK) else set()
    )
    if any(not name.startswith(files.TEMPORARY_PREFIX) for name in names):
        resume = f", or continue its run with `rlapp train --resume {quoted(path)}`"
        raise UsageError(
            f"The folder {path} is not empty, and a run never overwrites. Choose another "
            f"--run-dir{resume * _holds_a_run(path)}."
        )


def _not_a_run(path: Path) -> str:
    if not path.exists():
        return f"There is no run folder at {path}. Check the path."
    if (path / MANIFEST).exists():
        return (
            f"{path} is a checkpoint. Give --resume its run folder, "
            "or start a new run from its weights with --init-from."
        )
    if (path / CONFIG).is_file():
        return (
            f"{path} is not a run folder: rlapp did not write its {CONFIG}. To start a run from "
            f"that file, use `rlapp train {quoted(path / CONFIG)}`."
        )
    return f"{path} is not a run folder: it has no {CONFIG}. Give the folder of one run."
