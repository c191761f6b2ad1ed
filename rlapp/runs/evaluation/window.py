"""A window that shows frames at their own rate.

It lives in another process. Closing a pygame environment shuts down all of pygame in this one,
and a window must go on answering while a policy compiles or searches.
"""

import contextlib
import os
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

import numpy as np

from rlapp.errors import UsageError
from rlapp.runs.evaluation.frames import has_display
from rlapp.system.processes import start_detached

_PROGRAM = Path(__file__).with_name("window_process.py")
_INVISIBLE_DRIVERS = ("offscreen", "dummy", "evdev")
_NO_DISPLAY = (
    "There is no display to open a window on{detail}. "
    "Film it instead with --video FILE.mp4 or --video FILE.gif."
)


def require_display() -> None:
    if not has_display() and os.environ.get("SDL_VIDEODRIVER", "offscreen") == "offscreen":
        raise UsageError(_NO_DISPLAY.format(detail=""))


class Window:
    """Appears with its first frame. `closed` turns true once the viewer has closed it."""

    def __init__(self, title: str) -> None:
        require_display()
        self.closed = False
        self._next_frame_at = 0.0
        # Ctrl-C is ours to handle. The window closes when its stdin does.
        self._process = start_detached(
            [sys.executable, "-P", _PROGRAM, title],
            env={**os.environ, "PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_VIDEO_X11_WMCLASS": "rlapp"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            self._await_display()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def add(self, frame: np.ndarray, fps: float) -> None:
        """Shows a contiguous uint8 `[height, width, 3]` frame, once the last has had its time."""
        if self.closed:
            return
        self._wait_for_turn()
        # A short delay is made up; after a long one, the frames must not race to catch up.
        now = time.monotonic()
        on_time = now - self._next_frame_at < 1 / fps
        self._next_frame_at = (self._next_frame_at if on_time else now) + 1 / fps
        assert self._process.stdin
        try:
            self._process.stdin.write(struct.pack("<II", *frame.shape[:2]) + frame.tobytes())
            self._process.stdin.flush()
        except OSError:
            self.closed = True

    def close(self) -> None:
        try:
            self._wait_for_turn()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=2)
        finally:
            self._process.kill()
            self._process.wait()

    def _wait_for_turn(self) -> None:
        while self._process.poll() is None and (left := self._next_frame_at - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))

    def _await_display(self) -> None:
        assert self._process.stdout
        fault = "the window's process ended"
        for raw in self._process.stdout:
            line = raw.decode(errors="replace").strip()
            if line.startswith("ready "):
                # With a DISPLAY that does not answer, SDL falls back to drawing nowhere.
                driver = line.removeprefix("ready ")
                if driver not in _INVISIBLE_DRIVERS or driver == os.environ.get("SDL_VIDEODRIVER"):
                    return
                fault = f"nothing answers at DISPLAY={os.environ.get('DISPLAY', '')}"
                break
            fault = line
        raise UsageError(_NO_DISPLAY.format(detail=f" ({fault})"))
