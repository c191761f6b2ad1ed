"""Writes frames to an MP4 or a GIF through ffmpeg, holding none of them in memory."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from types import TracebackType
from typing import Self

import imageio_ffmpeg
import numpy as np

from rlapp.errors import EnvError, RlappError, UsageError
from rlapp.runs.storage import files
from rlapp.system.processes import start_detached

_MOST_GIF_FPS = 50  # Viewers slow down a GIF whose frames last under 20 ms.
# Players want yuv420p, which needs even sides: an odd one gains a row or column.
_MP4 = (
    *("-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"),
    *("-c:v", "libx264", "-preset", "veryfast", "-crf", "20", "-movflags", "+faststart"),
)
_LOSSLESS = ("-c:v", "libx264rgb", "-preset", "ultrafast", "-qp", "0")


def check_video_path(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"Cannot tell the video format of {path}. End its name in .mp4 or .gif.")
    try:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give the video a file's name.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(
            f"Cannot write a video in {path.parent}: {files.reason(error)}. "
            "Create the folder, or choose another."
        ) from None
    return path


class Video:
    """The file appears when it is complete. Ctrl-C keeps what was filmed; an error keeps none."""

    def __init__(self, path: str | Path) -> None:
        self.path = check_video_path(path)
        self._gif = self.path.suffix.lower() == ".gif"
        self._scratch = files.temporary_beside(self.path.absolute())
        self._encoder: subprocess.Popen[bytes] | None = None
        self._shape: tuple[int, ...] = ()
        self._fps = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            if self._encoder and not isinstance(error, Exception):
                self._finish(self._encoder)
        finally:
            if self._encoder and self._encoder.returncode is None:
                self._encoder.kill()
                self._encoder.communicate()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def add(self, frame: np.ndarray, fps: float) -> None:
        """Appends a contiguous uint8 `[height, width, 3]` frame. The first sets size and rate."""
        if self._encoder is None:
            self._shape, self._fps = frame.shape, fps
            self._encoder = self._start()
        if frame.shape != self._shape:
            raise EnvError(
                f"The picture changed from shape {self._shape} to {frame.shape}, and a video has "
                "one size. Make render() draw on a canvas of a fixed size."
            )
        assert self._encoder.stdin
        try:
            self._encoder.stdin.write(frame.data)
        except OSError:
            self._wait(self._encoder)
            raise self._failure("ffmpeg stopped early") from None

    def _start(self) -> subprocess.Popen[bytes]:
        height, width, _ = self._shape
        source = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}")
        try:
            self._scratch.mkdir()
        except OSError as error:
            raise self._failure(files.reason(error)) from None
        options = _LOSSLESS if self._gif else _MP4
        return self._ffmpeg(*source, "-r", str(self._fps), "-i", "-", *options, "frames.mp4")

    def _finish(self, encoder: subprocess.Popen[bytes]) -> None:
        self._wait(encoder)
        result = "frames.mp4"
        if self._gif:
            # Two passes over a lossless file: in one, ffmpeg holds all frames for the palette.
            result = "frames.gif"
            self._wait(self._ffmpeg("-i", "frames.mp4", "-vf", "palettegen", "palette.png"))
            paint = f"[0]fps={min(self._fps, _MOST_GIF_FPS)}:eof_action=pass[v];[v][1]paletteuse"
            sources = ("-i", "frames.mp4", "-i", "palette.png")
            self._wait(self._ffmpeg(*sources, "-lavfi", f"{paint}=dither=none", result))
        try:
            (self._scratch / result).replace(self.path)
        except OSError as error:
            raise self._failure(files.reason(error)) from None

    def _ffmpeg(self, *arguments: str) -> subprocess.Popen[bytes]:
        try:
            command = [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", *arguments]
            with (self._scratch / "log").open("wb") as log:
                # Ctrl-C must not reach it before the last frame.
                return start_detached(
                    command,
                    cwd=self._scratch,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                )
        except (OSError, RuntimeError) as error:
            raise self._failure(f"cannot run ffmpeg ({files.reason(error)})") from None

    def _wait(self, process: subprocess.Popen[bytes]) -> None:
        try:
            process.communicate()
        except BaseException:
            process.kill()
            process.wait()
            raise
        if process.returncode:
            lines = (self._scratch / "log").read_text(errors="replace").splitlines()
            raise self._failure(lines[0] if lines else f"ffmpeg exited with {process.returncode}")

    def _failure(self, cause: str) -> RlappError:
        return RlappError(
            f"Cannot write the video {self.path}: {cause}. Check the disk's free space."
        )
