"""The program that a worker process runs: one shard of environments behind a channel."""

import contextlib
import faulthandler
import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Sequence

import cloudpickle
import numpy as np

from rlapp.envs.hosted.channel import Channel, Tag
from rlapp.envs.hosted.journal import action_record
from rlapp.envs.hosted.pickling import NO_WORKERS, unpack
from rlapp.envs.hosted.probe import Probe, probe
from rlapp.envs.hosted.serial import Episode, SerialEnvs, Shard
from rlapp.errors import EnvError, RlappError
from rlapp.system import user_imports
from rlapp.system.processes import take_stdin, when_closed
from rlapp.system.tracebacks import user_traceback

_PROGRESS_SECONDS = 0.1


class _Server:
    """Answers a pool. `load`, `open` and `restore` are what it may call."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._envs: SerialEnvs | None = None
        self._found: Probe | None = None
        self._last_progress = 0.0

    def serve(self) -> None:
        try:
            while True:
                tag, size = self._channel.receive_header()
                try:
                    if tag == Tag.STEP:
                        self._step()
                    else:
                        method, arguments = pickle.loads(self._channel.receive(size))
                        result = getattr(self, method)(*arguments)
                        self._channel.send(Tag.RETURN, cloudpickle.dumps(result))
                except RlappError as error:
                    self._channel.send(Tag.ERROR, pickle.dumps(error))
        except (EOFError, ConnectionError):
            pass  # The pool has closed.
        finally:
            if self._envs is not None:
                self._envs.close()

    def load(self, packed: bytes, found: Probe | None) -> tuple[Probe, dict[str, str]]:
        """Takes the recipe, and makes the quick check unless the pool has."""
        try:
            self._recipe = unpack(packed)
        except Exception as error:
            raise EnvError(
                f"A worker could not load the environment:\n{user_traceback(error)}\n" + NO_WORKERS
            ) from error
        self._found = found or probe(self._recipe)
        return self._found, user_imports.imported

    def open(self, seed: int, stream: int, indices: range) -> bytes:
        """Makes the environments, and returns their first observations."""
        if self._found is None:  # The pool sent this before it heard that `load` failed.
            raise EnvError("The environment could not be loaded.")
        description = self._found.description
        shard = Shard(self._recipe, seed, stream, indices)
        self._envs = SerialEnvs(shard, description, self._report_progress)
        records = np.zeros(len(indices), action_record(description))
        self._action_bytes = records.view(np.uint8).data
        self._actions = [records[leaf.name] for leaf in description.actions.leaves]
        return bytes(self._envs.results.without_finals)

    def restore(self, episodes: Sequence[Episode]) -> tuple[list[bool], bytes]:
        assert self._envs is not None
        return self._envs.restore(episodes), bytes(self._envs.results.without_finals)

    def _step(self) -> None:
        assert self._envs is not None
        self._channel.receive_into(self._action_bytes)
        self._envs.step(self._actions)
        results = self._envs.results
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
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    faulthandler.enable()
    os.dup2(2, 1)  # Standard output belongs to `--json`.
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
