"""One way to call a `Server`, whether it is in this process or in a worker."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.make.pickling import pack
from rlapp.envs.vector.connection import Channel
from rlapp.envs.vector.server import Server
from rlapp.errors import EnvError, RlappError
from rlapp.system import sources
from rlapp.system.processes import start_detached
from rlapp.system.user_imports import announce_import

_PROGRAM = (
    "import os, sys; print(os.getpid()); sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from rlapp.envs.vector.worker import main; main()"
)
_LEAST_START_SECONDS = 60.0  # Imports are slow on a busy machine, however fast a step is.
_EXIT_SECONDS = 3.0
_CLOSE_SECONDS = 30.0


class LocalHandle:
    """A call is carried out when its answer is asked for, so that workers are under way by then."""

    is_lost = False

    def __init__(self, builder: EnvBuilder, on_progress: Callable[[], None] = lambda: None) -> None:
        self._server = Server(builder, on_progress)
        self._calls: deque[tuple[Any, ...]] = deque()
        self.call = self._server.serve

    def send(self, *call: Any) -> None:
        self._calls.append(call)

    def answer(self) -> Any:
        return self.call(*self._calls.popleft())

    def prepare(self, *call: Any) -> None:
        self.call(*call)

    def drain(self) -> None:
        self._calls.clear()

    def hang_up(self) -> None:
        self._server.close()

    def end(self) -> None:
        """`hang_up` has done it all."""


class WorkerHandle:
    """Calls are carried out as soon as they are sent, and answered in order.

    A worker is a new program. One from `multiprocessing` would run the user's script again.
    """

    def __init__(
        self,
        builder: EnvBuilder,
        timeout: float,
        on_progress: Callable[[], None] = lambda: None,
        *,
        spin: bool = False,
        seed: int = 0,
        inherits: Sequence[int] = (),
    ) -> None:
        """`timeout` is for each step. `inherits` lists the descriptors of shared memory."""
        packed = pack(builder)
        self._name = builder.name
        self._timeout, self._step_timeout = max(timeout, _LEAST_START_SECONDS), timeout
        self._on_progress = on_progress
        self._unanswered = self._unheard = 0
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, spin)
        with theirs:
            self._process = start_detached(
                [sys.executable, "-u", "-P", "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if sys.platform == "win32" else subprocess.DEVNULL,
                bufsize=0,
                pass_fds=() if sys.platform == "win32" else (theirs.fileno(), *inherits),
            )
            if sys.platform == "win32":
                # In a virtual environment `Popen.pid` is a launcher's, so the worker says its own.
                assert self._process.stdout is not None
                with self._process.stdout as said:
                    handle = theirs.share(int(said.readline() or self._process.pid))
            else:
                handle = theirs.fileno()
        assert self._process.stdin is not None
        self._lifeline = self._process.stdin
        self._lifeline.write(pickle.dumps((handle, spin)))
        self.prepare("load", packed, seed)

    @property
    def is_lost(self) -> bool:
        return self._lifeline.closed

    def send(self, *call: Any) -> None:
        self._unanswered += 1
        with contextlib.suppress(OSError):  # If the worker is gone, `answer` says how.
            self._channel.send(cloudpickle.dumps(call))

    def prepare(self, *call: Any) -> None:
        """Sends a call whose answer matters only if it is an error. None may be awaited."""
        self.send(*call)
        self._unheard += 1

    def answer(self) -> Any:
        while self._unheard:
            self._unheard -= 1
            self._receive()
        try:
            return self._receive()
        finally:
            self._timeout = self._step_timeout  # It has started.

    def call(self, *call: Any) -> Any:
        self.send(*call)
        return self.answer()

    def drain(self) -> None:
        """Drops the answers to calls that were abandoned."""
        while self._unanswered and not self.is_lost:
            with contextlib.suppress(EnvError):
                self._receive()
        self._unheard = 0

    def hang_up(self) -> None:
        """Asks the worker to close its environments and exit. An idle one is given time to."""
        self._channel.close()
        is_busy = self._unanswered > self._unheard
        self._exit_by = time.monotonic() + (_EXIT_SECONDS if is_busy else _CLOSE_SECONDS)

    def end(self) -> None:
        """After `hang_up`: waits briefly, then kills what is left of it and its children."""
        self._wait(self._exit_by - time.monotonic())
        self._kill()

    def _receive(self) -> Any:
        try:
            while not (message := self._channel.receive(self._timeout)):
                self._on_progress()
        except (EOFError, OSError) as error:
            raise self._lost(error) from None
        self._unanswered -= 1
        value, imported, digests = pickle.loads(message)
        if digests:
            sources.add(digests)
        for name, file in imported.items():
            announce_import(name, file)
        if isinstance(value, RlappError):
            raise value
        return value

    def _lost(self, error: Exception) -> EnvError:
        status = self._wait(0.0 if isinstance(error, TimeoutError) else _EXIT_SECONDS)
        self._kill()
        if status is None:
            return EnvError(
                f"A worker of {self._name} hung: it gave no answer in {self._timeout:g} "
                "seconds, and was stopped. If the environment is that slow, raise `env_timeout`."
            )
        cause = f"exit status {status}"
        if status < 0:
            cause += f" (signal {-status}, {signal.strsignal(-status)})"
        return EnvError(
            f"A worker of {self._name} died with {cause}. The environment crashed or exited, or "
            "memory ran out. To debug it in this process, set `num_workers=0`."
        )

    def _wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(max(seconds, 0.0))
        return None

    def _kill(self) -> None:
        if self._lifeline.closed:
            return
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._lifeline.close()


Handle = LocalHandle | WorkerHandle


def close_all(handles: Sequence[Handle]) -> None:
    """Workers close their instances side by side."""
    for handle in reversed(handles):
        handle.hang_up()
    for handle in handles:
        handle.end()
