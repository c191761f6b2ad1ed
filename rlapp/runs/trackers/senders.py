"""Starts a process for each tracker, so that one which is down or slow costs the run nothing."""

import contextlib
import importlib.util
import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.system.extras import needs_extra
from rlapp.system.processes import start_detached

logger = logging.getLogger(__name__)

FOLDER = "trackers"  # In a run's folder.
_PATIENCE = 20.0  # Seconds to wait for the last rows, once the run has ended.


def require_trackers(config: Config) -> None:
    for name in config.log.trackers:
        if importlib.util.find_spec(name) is None:
            raise UsageError(needs_extra(f"log.trackers={name}", name))


@contextlib.contextmanager
def tracked(config: Config, run_dir: Path) -> Iterator[None]:
    """Each follows the run's log until its input closes, which a kill does too."""
    senders = {}
    for name in dict.fromkeys(config.log.trackers):
        (run_dir / FOLDER).mkdir(exist_ok=True)
        with (run_dir / FOLDER / f"{name}.log").open("ab") as log:
            command = [sys.executable, "-P", "-m", "rlapp.runs.trackers.follow", name, str(run_dir)]
            senders[name] = start_detached(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
    try:
        yield
    finally:
        deadline = time.monotonic() + _PATIENCE
        for sender in senders.values():
            assert sender.stdin
            sender.stdin.close()
        for name, sender in senders.items():
            with contextlib.suppress(subprocess.TimeoutExpired):
                sender.wait(max(deadline - time.monotonic(), 0))
            if sender.returncode != 0:
                state = (
                    "is still being sent to" if sender.returncode is None else "did not all reach"
                )
                log_path = run_dir / FOLDER / f"{name}.log"
                logger.warning("The run is saved, but it %s %s. See %s.", state, name, log_path)
