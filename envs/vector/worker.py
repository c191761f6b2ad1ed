"""The program that a worker process runs: a `Host` behind a channel."""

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
import numpy as np

from rlapp.envs.global_randomness import seed_globals
from rlapp.envs.make.pickling import NO_WORKERS, unpack
from rlapp.envs.vector.channel import Channel, Tag
from rlapp.envs.vector.host import Host
from rlapp.envs.vector.journal import action_record
from rlapp.errors import EnvError, RlappError
from rlapp.spaces.description import EnvDescription
from rlapp.system import sources, user_imports
from rlapp.system.processes import take_stdin, when_closed
from rlapp.system.signal_handlers import handle_signals
from rlapp.system.streams import guard_streams
from rlapp.system.tracebacks import user_traceback

_PROGRESS_SECONDS = 0.1


class _Server:
    """Answers `load`, then the calls of a `Host`, and steps."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._host: Any = None
        self._last_progress = 0.0

    def serve(self) -> None:
        try:
            while True:
                tag, size = self._channel.receive_header()
                try:
                    if tag == Tag.STEP:
                        self._step()
                    else:
                        result = self._call(*pickle.loads(self._channel.receive(size)))
                        answer = (result, user_imports.imported, sources.loaded())
                        self._channel.send(Tag.RETURN, cloudpickle.dumps(answer))
                except RlappError as error:
                    self._channel.send(Tag.ERROR, pickle.dumps(error))
        except (EOFError, ConnectionError):
            pass  # The other end has closed.
        finally:
            if self._host is not None:
                self._host.close()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if method == "load":
            return self._load(*arguments)
        if self._host is None:  # This was sent before the failure of `load` was heard of.
            raise EnvError("The environment could not be loaded.")
        if method == "open_shard":
            self._make_room_for_actions(arguments[0], len(arguments[-1]))
        return getattr(self._host, method)(*arguments)

    def _load(self, packed: bytes, seed: int) -> None:
        seed_globals(seed)
        try:
            self._host = Host(unpack(packed), self._report_progress)
        except Exception as error:
            raise EnvError(
                f"A worker could not load the environment:\n{user_traceback(error)}\n{NO_WORKERS}"
            ) from error

    def _make_room_for_actions(self, description: EnvDescription, count: int) -> None:
        records = np.zeros(count, action_record(description))
        self._action_bytes = records.view(np.uint8).data
        self._actions = [records[leaf.name] for leaf in description.actions.leaves]

    def _step(self) -> None:
        self._channel.receive_into(self._action_bytes)
        self._host.training.step(self._actions)
        results = self._host.training.results
        self._channel.send(
            Tag.RESULTS, results.whole if results.any_ended else results.without_finals
        )

    def _report_progress(self) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self._channel.send(Tag.PROGRESS)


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
    _Server(Channel(connection, timeout=None, spin=spin)).serve()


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
