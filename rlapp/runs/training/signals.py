"""Turns SIGINT, SIGTERM and SIGHUP into a request to save and stop."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any, Self

from rlapp.system.signal_handlers import handle_signals, restore_signals

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_ECHO_SECONDS = 0.05  # Launchers such as `uv run` pass on a Ctrl-C that the terminal also sent us.


class StopRequestedError(Exception):
    """Abandons a rollout or an evaluation, so that the run can be saved at once."""


class StopSignals:
    """While entered, the first signal is only noted, and a second Ctrl-C ends the process."""

    def __init__(self) -> None:
        self.number = 0
        self._earlier_handlers: dict[int, Any] = {}
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Under `nohup` a hang-up is ignored, and stays so.
            wanted = [
                number
                for number in STOP_SIGNALS
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
            ]
            self._earlier_handlers = handle_signals(dict.fromkeys(wanted, self._handle))
            self._resources.callback(restore_signals, self._earlier_handlers)
            self._watch_for_a_second()
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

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
        if not self.number:
            self.number = number
            _say(b"\nSaving and stopping. Press Ctrl-C again to exit at once.\n")

    def _watch_for_a_second(self) -> None:
        """On a thread of its own: the main one runs no handler while a simulator hangs on it."""
        heard, wake = socket.socketpair()
        wake.setblocking(False)
        self._resources.enter_context(wake)

        def watch() -> None:
            first = None
            with heard:
                while byte := heard.recv(1):
                    if byte[0] in self._earlier_handlers:
                        first = first or time.monotonic()
                        if byte[0] == signal.SIGINT and time.monotonic() - first > _ECHO_SECONDS:
                            _say(b"\nExiting. The last checkpoint is intact.\n")
                            os._exit(128 + signal.SIGINT)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        self._resources.callback(watcher.join)
        self._resources.callback(wake.shutdown, socket.SHUT_WR)
        self._resources.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wake.fileno()))


def _say(message: bytes) -> None:
    """A raw write: the signal may have arrived in the middle of a `print`."""
    with contextlib.suppress(OSError):  # Even if nobody is listening, the run must be saved.
        os.write(2, message)
