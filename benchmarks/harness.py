"""Runs `rlapp` as a user would, in processes of its own, and prints Markdown tables."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from rlapp.runs.storage.metrics import read_metrics

ROOT = Path(__file__).resolve().parent.parent
ONE_CORE = {"threads": 1, "num_workers": 0}
ONLY_AT_THE_END = {"eval.every": 0, "checkpoint.every": 0, "eval.episodes": 1}


@dataclass
class Run:
    result: dict  # What `--json` printed.
    rows: list[dict]  # metrics.jsonl
    seconds: float  # Of the whole process.
    peak_bytes: int

    def speed(self, start: float = 0.2, end: float = 1.0) -> float:
        """Steps a second by the wall clock, between two shares of the run. Logging counts."""
        rows = self.rows[int(start * len(self.rows)) : int(end * len(self.rows))]
        if "eval/mean_reward" in rows[-1]:
            rows = rows[:-1]
        return (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


def start(*arguments: object, settings: dict | None = None, env: dict | None = None, **options):
    sets = [f"--set={key}={json.dumps(value)}" for key, value in (settings or {}).items()]
    command = [sys.executable, "-m", "rlapp", *map(str, arguments), *sets, "--json"]
    return subprocess.Popen(
        command, cwd=ROOT, env=os.environ | (env or {}), stdout=subprocess.PIPE, **options
    )


def finish(process: subprocess.Popen) -> tuple[dict, int]:
    """The JSON result, and the peak resident memory in bytes."""
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"Exit status {process.returncode}: {' '.join(process.args)}")
    return json.loads(output), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def train(target: object, run_dir: Path, settings: dict, env: dict | None = None) -> Run:
    started = time.perf_counter()
    arguments = ("train", target, "--run-dir", run_dir)
    result, peak = quietly(*arguments, settings=settings, env=env)
    return Run(result, read_metrics(run_dir), time.perf_counter() - started, peak)


def evaluate(run_dir: Path, *arguments: object) -> dict:
    return quietly("eval", "--checkpoint", run_dir, *arguments)[0]


def quietly(*arguments: object, **options) -> tuple[dict, int]:
    """Shows the command's messages only if it fails."""
    with tempfile.TemporaryFile("w+") as messages:
        try:
            return finish(start(*arguments, stderr=messages, **options))
        except RuntimeError as error:
            messages.seek(0)
            error.add_note(messages.read())
            raise


def print_heading(*columns: str) -> None:
    libraries = ", ".join(f"{n} {metadata.version(n)}" for n in ("tensorflow", "gymnasium"))
    print(f"\n{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
