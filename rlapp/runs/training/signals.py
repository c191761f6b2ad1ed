"""Turns SIGINT and SIGTERM into a request to save and stop."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any, Self

_ECHO_SECONDS = 0.05  # Launchers such as `uv run` pass on a Ctrl-C that the terminal also sent us.


class StopRequestedError(Exception):
    """Abandons a rollout or an evaluation, so that the run can be saved at once."""


class StopSignals:
    """While entered, the first signal is only noted, and a second Ctrl-C ends the process."""

    def __init__(self) -> None:
        self.number = 0
        self._received_at = 0.0
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._earlier_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """For joining a cluster, which blocks Python's handlers and replaces that of SIGTERM."""
        for number in self._earlier_handlers:
            signal.signal(number, signal.SIG_DFL)
        try:
            yield
        finally:
            for number in self._earlier_handlers:
                signal.signal(number, self._handle)

    def check(self, *_: object) -> None:
        if self.number:
            raise StopRequestedError

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # Raw writes: the signal may have arrived in the middle of a `print`.
        if not self.number:
            self.number, self._received_at = number, time.monotonic()
            _say(b"\nSaving and stopping. Press Ctrl-C again to exit at once.\n")
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _ECHO_SECONDS:
            _say(b"\nExiting. The last checkpoint is intact.\n")
            os._exit(128 + number)


def _say(message: bytes) -> None:
    with contextlib.suppress(OSError):  # Even if nobody is listening, the run must be saved.
        os.write(2, message)
