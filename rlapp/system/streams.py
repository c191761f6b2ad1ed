"""Keeps standard output for results, and makes standard error safe to write to."""

import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or 0
        except OSError:
            return len(data)


def guard_streams() -> None:
    """For a process that is rlapp's alone.

    Whatever a C library or a child process prints goes to standard error, and only `sys.stdout`
    leads to the real output. A standard error that is closed, now or later, swallows its text.
    """
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # Or the next file to be opened would get its number, and its text.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    encoding = getattr(sys.stderr, "encoding", None)
    raw = _Forgiving(2, "w", closefd=False)
    if sys.platform != "win32" or not raw.isatty():  # Its console needs Python's own stream.
        sys.stderr = io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True)
    encoding, errors = getattr(sys.stdout, "encoding", None), getattr(sys.stdout, "errors", None)
    sys.stdout = open(os.dup(1), "w", 1, encoding, errors)  # noqa: PTH123, SIM115
    os.dup2(2, 1)
