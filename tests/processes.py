"""Runs the `rlapp` command in real processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def flags(settings):
    return [
        part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]


def start(*arguments, env=None, cwd=ROOT):
    return subprocess.Popen(
        [sys.executable, "-m", "rlapp", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """The process's JSON result, if it printed one, and its messages."""
    try:
        stdout, stderr = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, stderr
    return json.loads(stdout) if stdout else None, stderr


def wait_for_checkpoint(process, run_dir, beyond=0):
    deadline = time.monotonic() + 240
    while not any(int(p.name[5:14]) > beyond for p in run_dir.glob("checkpoints/step-*")):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)
