"""A run's logs: `metrics.jsonl`, and the same numbers as TensorBoard events."""

import io
import json
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rlapp.errors import RlappError, UsageError
from rlapp.runs.storage import events, files

METRICS = "metrics.jsonl"


class MetricsLog:
    """Appends rows, each visible to readers at once.

    With `resume_step`, it first drops all that was logged after that step.
    """

    def __init__(self, run_dir: str | Path, resume_step: int | None = None) -> None:
        self._run_dir = Path(run_dir)
        path = self._run_dir / METRICS
        with self._writing(), ExitStack() as opened:
            if resume_step is not None:
                events.drop_events_after(self._run_dir, resume_step)
                if path.exists():
                    _drop_rows_after(path, resume_step)
            # Unbuffered, so that closing has nothing left to fail on when the disk is full.
            self._rows = opened.enter_context(path.open("ab", buffering=0))
            events_path = events.next_events_path(self._run_dir)
            self._events = opened.enter_context(events_path.open("xb", buffering=0))
            _write_all(self._events, events.first_record())
            self._opened = opened.pop_all()

    def write(
        self,
        step: int,
        seconds: float,
        scalars: dict[str, float],
        histograms: dict[str, np.ndarray] | None = None,
    ) -> None:
        finite = {tag: float(value) for tag, value in scalars.items() if math.isfinite(value)}
        position = {"step": int(step), "seconds": round(float(seconds), 3)}
        row = position | finite | position  # First in the row, and no tag can overwrite them.
        with self._writing():
            _write_all(self._rows, json.dumps(row, allow_nan=False).encode() + b"\n")
            _write_all(self._events, events.summary_record(int(step), finite, histograms or {}))

    def sync(self) -> None:
        """Makes the rows durable, so that a checkpoint is never ahead of its logs."""
        with self._writing():
            os.fsync(self._rows.fileno())
            os.fsync(self._events.fileno())

    def close(self) -> None:
        with self._writing():
            self._opened.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RlappError(
                f"Cannot write the logs in {self._run_dir}: {files.reason(error)}. "
                "Check the disk's free space and permissions, then resume."
            ) from None


def read_metrics(run_dir: str | Path) -> list[dict[str, Any]]:
    """The rows of a finished or live run. A half-written line is left out."""
    path = Path(run_dir) / METRICS
    try:
        return [row for _, row in _rows(path)]
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {files.reason(error)}. Give the folder of a run."
        ) from None


def logged_rows(run_dir: Path) -> list[dict[str, Any]]:
    """As `read_metrics`, for a run that may have no log yet."""
    return read_metrics(run_dir) if (run_dir / METRICS).exists() else []


def _drop_rows_after(path: Path, step: int) -> None:
    rows, content = list(_rows(path)), path.read_bytes()
    kept = b"".join(line + b"\n" for line, row in rows if row["step"] <= step)
    whole_lines = sum(bool(line.strip(b"\0\r ")) for line in content.split(b"\n")[:-1])
    if kept != content:
        files.replace_file(path, kept, keep_copy=whole_lines > len(rows))


def _rows(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    for line in path.read_bytes().splitlines():
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(row, dict) and isinstance(row.get("step"), int):
            yield line, row


def _write_all(file: io.FileIO, content: bytes) -> None:
    # A filling disk takes part of a write, and only fails the next.
    while content:
        content = content[file.write(content) :]
