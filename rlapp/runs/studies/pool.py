"""Trains a study's runs side by side, each in a process of its own."""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Self

import psutil

from rlapp.configs.loader import with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import RlappError
from rlapp.runs.storage import files
from rlapp.runs.storage.trust import remember
from rlapp.runs.studies.code_versions import StudyCode, note_sources
from rlapp.runs.studies.jobs import Job, has_trained
from rlapp.system.processes import available_cores, start_detached
from rlapp.system.warm_start import CAN_FORK, WarmProcess

logger = logging.getLogger(__name__)

TRAINER = [sys.executable, "-P", "-m", "rlapp.cli.study_trainer"]
POLL_SECONDS = 0.25
DIVERGED = "Training diverged. Try a lower learning rate, or recovery.rollbacks."
_AGAIN = " Run the same command again to go on."
_BYTES_PER_TRAINER = 2**30


@dataclass(frozen=True)
class StudyStatus:
    """One stage of a study, counted in runs."""

    stage: str
    total: int
    finished: int
    partial: float  # The running ones' shares of their steps, summed.
    running: int
    failed: int


OnProgress = Callable[[StudyStatus], None]


def on_one_core(config: Config) -> Config:
    """Settles what `auto` would spread over the machine. It is the same for any number of jobs."""
    pinned = {"threads": 1, "num_workers": 0}
    return with_overrides(config, {k: v for k, v in pinned.items() if getattr(config, k) == "auto"})


def fitting_jobs(configs: Sequence[Config], asked: int | None = None) -> int:
    """How many runs to train at once: unless `asked`, all that the cores and memory hold."""
    if any(config.exclusive for config in configs):
        return 1
    if asked:
        return asked
    needed = max(max(int(c.threads) * c.replicas, int(c.num_workers)) for c in configs)
    by_memory = psutil.virtual_memory().available // _BYTES_PER_TRAINER
    return max(1, min(available_cores() // needed, by_memory))


@dataclass
class _Trainer:
    process: "subprocess.Popen[bytes] | WarmProcess"
    output: IO[bytes]
    log_start: int  # Where this attempt's part of the log begins.


class Pool:
    """Leaving the `with` block stops the runs, each at a checkpoint that it can resume from."""

    def __init__(self, size: int, code: StudyCode) -> None:
        self._size = size
        self._code = code
        self._trainers: dict[Job, _Trainer] = {}
        self._warm: dict[WarmProcess, str] = {}  # With its threads, which NumPy has fixed.
        self._relayed: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._trainers:
                again = "" if isinstance(exception[1], RlappError) else _AGAIN
                logger.info(f"Saving the runs in progress.{again}")
            for job in self._trainers:
                self.stop(job)
            for trainer in self._trainers.values():
                trainer.process.wait()
        finally:
            for trainer in self._trainers.values():
                trainer.process.kill()  # Still alive only after a second Ctrl-C.
                trainer.output.close()
            for process in self._warm:
                process.kill()

    @property
    def running(self) -> list[Job]:
        return list(self._trainers)

    @property
    def has_room(self) -> bool:
        return len(self._trainers) < self._size

    def start(self, job: Job) -> None:
        self._code.require_unchanged()
        job.prepare()
        with files.writing_in(job.folder), job.log_path.open("ab") as log:
            output, log_start = tempfile.TemporaryFile(), log.tell()  # noqa: SIM115
            self._trainers[job] = _Trainer(self._launch(job, output, log), output, log_start)

    def stop(self, job: Job) -> None:
        """Asks a run to save and exit. `reap` returns it once it has."""
        if lifeline := self._trainers[job].process.stdin:
            lifeline.close()

    def reap(self) -> list[Job]:
        """Waits a moment, and returns the jobs that ended, each with a result or an error."""
        for _ in range(10):  # So that a core is not left idle for long.
            time.sleep(POLL_SECONDS / 10)
            if ended := [job for job, x in self._trainers.items() if x.process.poll() is not None]:
                break
        for job in ended:
            self.stop(job)
            trainer = self._trainers.pop(job)
            with trainer.output:
                self._record(job, trainer)
        return ended

    def progress(self, stage: str, total: int, finished: int, failed: int) -> StudyStatus:
        partial = sum(job.share_done() for job in self._trainers)
        return StudyStatus(stage, total, finished, partial, len(self._trainers), failed)

    def _launch(
        self, job: Job, output: IO[bytes], log: IO[bytes]
    ) -> "subprocess.Popen[bytes] | WarmProcess":
        """A trainer hears of Ctrl-C once, from us, and so saves."""
        threads = str(job.config.threads)
        environment = {
            "OMP_NUM_THREADS": threads,
            "OPENBLAS_NUM_THREADS": threads,
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),  # It finds the modules that we find.
        }
        if not CAN_FORK:
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": log}
            return start_detached([*TRAINER, str(job.folder)], env=environment, **streams)
        for process in self._warm.keys() - {x.process for x in self._trainers.values()}:
            if self._warm[process] == threads and process.is_alive:
                break
            process.kill()
            del self._warm[process]
        else:
            self._warm[process := WarmProcess(TRAINER, environment)] = threads
        process.start(str(job.folder), output, log)
        return process

    def _record(self, job: Job, trainer: _Trainer) -> None:
        with files.writing_in(job.folder):
            lines = job.log_path.read_bytes()[trainer.log_start :].decode(errors="replace")
            self._relay_warnings(job, lines.splitlines())
            trainer.output.seek(0)
            # An environment's own library may print too.
            summary = next(filter(_status, reversed(trainer.output.read().splitlines())), b"")
            status = _status(summary)
            if has_trained(job.folder):
                self._code.admit(job.folder)
            if status == "diverged":
                job.error = DIVERGED
            elif status and trainer.process.returncode == 0:
                job.write_result(summary + b"\n")
            else:
                job.error = _cause(trainer.process.returncode or 0, lines.strip().splitlines())

    def _relay_warnings(self, job: Job, lines: list[str]) -> None:
        for line in lines:
            if line.startswith("Warning: ") and line not in self._relayed:
                self._relayed.add(line)
                logger.warning(f"{job.folder}: {line.removeprefix('Warning: ')}")


def train_all(
    jobs: Sequence[Job],
    size: int,
    code: StudyCode,
    stage: str,
    on_progress: OnProgress,
    on_end: Callable[[Job], None],
) -> None:
    """Trains the jobs that have no result yet. One that fails gets its `error`.

    `on_end` hears of those that had ended before too, as a study may have been killed just then.
    """
    waiting = []
    for job in jobs:
        job.check_folder()
        remember(job.config)
        if job.result() is None:
            waiting.append(job)
        else:
            code.admit(job.folder)
            note_sources(job.folder)
            on_end(job)
    with Pool(size, code) as pool:
        while True:
            while waiting and pool.has_room:
                pool.start(waiting.pop(0))
            finished = len(jobs) - len(waiting) - len(pool.running)
            failed = sum(job.error is not None for job in jobs)
            on_progress(pool.progress(stage, len(jobs), finished, failed))
            if not pool.running:
                return
            for job in pool.reap():
                if job.error:
                    report_failure(job)
                on_end(job)


def report_failure(job: Job) -> None:
    job.note_failure()
    logger.warning(f"A run failed: {job.error}\n  See {job.log_path}")


def _status(summary: bytes) -> str | None:
    try:
        return json.loads(summary)["status"]
    except (ValueError, TypeError, KeyError):
        return None


def _cause(status: int, log: list[str]) -> str:
    if status < 0:
        guess = ", perhaps for lack of memory (try fewer --jobs)" if status == -9 else ""
        return f"{signal.strsignal(-status)} (signal {-status}){guess}."
    errors = [line.removeprefix("Error: ") for line in log if line.startswith("Error: ")]
    if errors:
        # After our one line comes an environment's traceback, which ends with its message.
        return errors[-1] if log[-1].endswith(errors[-1]) else f"{errors[-1]} ... {log[-1]}"
    return f"Exit status {status}. {log[-1] if log else ''}".strip()
