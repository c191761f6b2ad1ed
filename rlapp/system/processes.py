"""Child processes that Ctrl-C does not reach, and that notice when their parent has gone."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

_POLL_SECONDS = 0.1


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def start_detached(command: Sequence[Any], **options: Any) -> "subprocess.Popen[bytes]":
    """As `subprocess.Popen`, but the terminal's Ctrl-C is left to this process alone."""
    if sys.platform == "win32":  # It has no sessions, and ignores `start_new_session`.
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    return subprocess.Popen(command, **options)


def take_stdin() -> int:
    """Moves standard input to a descriptor that libraries and child processes do not see."""
    taken, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return taken


def when_closed(pipe: int, then: Callable[[], None]) -> None:
    """Calls `then` on a thread of its own, once the other end of a silent pipe has closed."""

    def watch() -> None:
        _wait_until_closed(pipe)
        then()

    threading.Thread(target=watch, daemon=True).start()


def _wait_until_closed(pipe: int) -> None:
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        # A blocked read there holds up all other use of the pipe, such as a child's start-up.
        while True:
            try:
                _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))
            except OSError:
                return
            time.sleep(_POLL_SECONDS)
    else:
        os.read(pipe, 1)
