"""Starts programs as forks of a process that has already made their slow imports.

Each fork is a process of its own, so nothing passes from one to the next, and a crash costs only
that one. Only Linux forks safely after such imports.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO

from rlapp.system.processes import start_detached

CAN_FORK = sys.platform == "linux"
_LONGEST_MESSAGE = 2**16


class WarmProcess:
    """Runs `command`, which calls `serve`, and has it fork one program at a time.

    After each `start`, it stands for that program as a `subprocess.Popen` would.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = start_detached(
                command, stdin=theirs, stdout=subprocess.DEVNULL, env=environment
            )
        self.returncode: int | None = None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def start(self, argument: str, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        reading, writing = os.pipe()
        self.stdin, self.returncode = os.fdopen(writing, "wb"), None
        with contextlib.suppress(OSError):  # It has died, as `poll` will say.
            streams = [reading, stdout.fileno(), stderr.fileno()]
            socket.send_fds(self._line, [os.fsencode(argument)], streams)
        os.close(reading)

    def poll(self) -> int | None:
        has_ended = self.returncode is not None or select.select([self._line], [], [], 0)[0]
        return self.wait() if has_ended else None

    def wait(self) -> int:
        if self.returncode is None:
            try:
                self.returncode = int(self._line.recv(_LONGEST_MESSAGE))
            except (ValueError, OSError):
                self.kill()
                self.returncode = self._process.returncode or -signal.SIGKILL
        return self.returncode

    def kill(self) -> None:
        """Ends the program, and the process that it was forked from."""
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._line.close()


def serve() -> str:
    """Returns in each fork, with its argument and its standard streams in place."""
    line = socket.socket(fileno=os.dup(0))
    with contextlib.suppress(OSError):  # The other end has gone.
        while (request := socket.recv_fds(line, _LONGEST_MESSAGE, 3))[0]:
            argument, streams, *_ = request
            fork = os.fork()
            for number, stream in enumerate(streams):
                if not fork:
                    os.dup2(stream, number)
                os.close(stream)
            if not fork:
                line.close()
                return os.fsdecode(argument)
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    os._exit(0)
