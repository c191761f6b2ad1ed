"""The handle on one worker process.

Workers are started as new programs, not by `multiprocessing`, which would run the user's script
again in each of them.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from typing import Any

import cloudpickle

from rlapp.envs.vector.channel import Channel, Tag
from rlapp.envs.vector.results import Results
from rlapp.errors import EnvError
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


class Worker:
    """Requests return at once, and are answered in order."""

    def __init__(self, name: str, timeout: float, spin: bool) -> None:
        self._name = name
        self._timeout = timeout
        self._unanswered = 0
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, max(timeout, _LEAST_START_SECONDS), spin)
        with theirs:
            self._process = start_detached(
                [sys.executable, "-u", "-P", "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if sys.platform == "win32" else subprocess.DEVNULL,
                bufsize=0,
                pass_fds=() if sys.platform == "win32" else (theirs.fileno(),),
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

    @property
    def is_lost(self) -> bool:
        return self._lifeline.closed

    def started(self) -> None:
        """From now on, the worker is held to the timeout of a step."""
        self._channel.timeout = self._timeout

    def call(self, method: str, *arguments: Any) -> None:
        self._request(Tag.CALL, cloudpickle.dumps((method, arguments)))

    def step(self, actions: bytes) -> None:
        self._request(Tag.STEP, actions)

    def answer(self, results: Results | None = None) -> Any:
        """Waits for the value of a call, or for a step to be written into `results`."""
        try:
            tag, size = self._channel.receive_header()
            while tag == Tag.PROGRESS:
                tag, size = self._channel.receive_header()
            if tag == Tag.RESULTS and results is not None:
                self._channel.receive_into(results.whole[:size])
                results.any_ended = size == len(results.whole)
                self._unanswered -= 1
                return None
            payload = self._channel.receive(size)
        except (EOFError, OSError) as error:
            raise self._lost(error) from None
        self._unanswered -= 1
        if tag == Tag.ERROR:
            raise pickle.loads(payload)
        if tag != Tag.RETURN:
            return None
        value, imported, digests = pickle.loads(payload)
        sources.add(digests)
        for name, file in imported.items():
            announce_import(name, file)
        return value

    def drain(self) -> None:
        """Drops the answer to a step that failed elsewhere."""
        while self._unanswered and self._process.poll() is None:
            with contextlib.suppress(EnvError):
                self.answer()

    def hang_up(self) -> None:
        """Asks the worker to close its environments and exit. An idle one is given time to."""
        self._channel.close()
        self._exit_by = time.monotonic() + (_EXIT_SECONDS if self._unanswered else _CLOSE_SECONDS)

    def end(self) -> None:
        """After `hang_up`: waits briefly, then kills what is left of it and its children."""
        self._wait(self._exit_by - time.monotonic())
        self._kill()

    def _request(self, tag: Tag, payload: bytes) -> None:
        self._unanswered += 1
        with contextlib.suppress(OSError):  # If the worker is gone, `answer` says how.
            self._channel.send(tag, payload)

    def _lost(self, error: Exception) -> EnvError:
        status = self._wait(0.0 if isinstance(error, TimeoutError) else _EXIT_SECONDS)
        self._kill()
        if status is None:
            return EnvError(
                f"A worker of {self._name} hung: it gave no answer in {self._channel.timeout:g} "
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
