"""The program that a worker process runs: a `Server` behind a channel."""

import contextlib
import faulthandler
import logging
import os
import pickle
import signal
import socket
import sys
import time
from typing import Any

import cloudpickle

from rlapp.envs.global_randomness import seed_globals
from rlapp.envs.make.pickling import NO_WORKERS, unpack
from rlapp.envs.vector.connection import Channel
from rlapp.envs.vector.server import Server
from rlapp.errors import EnvError, RlappError
from rlapp.system import sources, user_imports
from rlapp.system.processes import take_stdin, when_closed
from rlapp.system.signal_handlers import handle_signals
from rlapp.system.streams import guard_streams
from rlapp.system.tracebacks import user_traceback

_PROGRESS_SECONDS = 0.1


class _Worker:
    """Answers `load`, and then the calls of a `Server`. An empty message says that it is busy."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._server: Server | None = None
        self._last_progress = 0.0
        self._modules = 0

    def serve(self) -> None:
        try:
            while True:
                call = pickle.loads(self._channel.receive(None))
                try:
                    result = self._call(*call)
                except RlappError as error:
                    result = error
                self._channel.send(cloudpickle.dumps((result, *self._new_imports())))
        except (EOFError, ConnectionError):
            pass  # The other end has closed.
        finally:
            if self._server:
                self._server.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        if method == "load":
            return self._load(*arguments)
        if self._server is None:  # This was sent before the failure of `load` was heard of.
            raise EnvError("The environment could not be loaded.")
        return self._server.serve(method, *arguments)

    def _load(self, packed: bytes, seed: int) -> None:
        seed_globals(seed)
        try:
            self._server = Server(unpack(packed), self._report_progress)
        except Exception as error:
            raise EnvError(
                f"A worker could not load the environment:\n{user_traceback(error)}\n{NO_WORKERS}"
            ) from error

    def _new_imports(self) -> tuple[Any, Any]:
        before, self._modules = self._modules, len(sys.modules)
        return ({}, {}) if before == self._modules else (user_imports.imported, sources.loaded())

    def _report_progress(self) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self._channel.send(b"")


def main() -> None:
    """Reads its end of the channel from standard input, which stays open while the pool lives."""
    # A scheduler signals every process of a job. The trainer saves, then closes its workers.
    # Unlike SIG_IGN, a handler is not inherited by the programs that an environment starts.
    handle_signals(dict.fromkeys((signal.SIGINT, signal.SIGTERM), lambda *_: None))
    guard_streams()
    sys.stdout = sys.stderr  # Standard output belongs to `--json`.
    faulthandler.enable()
    logger, handler = logging.getLogger("rlapp"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    handler.setLevel(logging.WARNING)
    logger.handlers, logger.propagate = [handler], False
    try:
        handle, spin = pickle.load(sys.stdin.buffer)
    except EOFError:
        return
    _die_with_parent(lifeline=take_stdin())
    if sys.platform == "win32":
        connection = socket.fromshare(handle)
    else:
        connection = socket.socket(fileno=handle)
    # A program that the environment starts must not keep a dead worker's channel open.
    connection.set_inheritable(False)
    _Worker(Channel(connection, spin)).serve()


def _die_with_parent(lifeline: int) -> None:
    """Ends this process, and those that it started, when the other end of a pipe closes."""
    if sys.platform == "linux":
        import fcntl

        # The kernel does it, so it works even if native code hangs while it holds the GIL.
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def die() -> None:
        if sys.platform != "win32":
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    when_closed(lifeline, die)
