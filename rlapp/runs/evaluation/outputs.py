"""Sends the pictures of episodes to a window and a video."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rlapp.runs.evaluation.episodes import Episode
from rlapp.runs.evaluation.frames import picture_of
from rlapp.runs.evaluation.video import Video, check_video_path
from rlapp.runs.evaluation.window import Window, require_display

logger = logging.getLogger(__name__)


def check_outputs(render: bool, video: str | Path | None) -> None:
    """Refuses a window or a video that cannot be had, before the wait for a policy to load."""
    if render:
        require_display()
    if video is not None:
        check_video_path(video)


class WindowClosedError(Exception):
    """The viewer has closed the window."""


@contextmanager
def open_outputs(
    name: str, render: bool, video: str | Path | None, stop_on_close: bool
) -> Iterator[Callable[[Episode], None] | None]:
    """Gives the function that sends an episode's current picture to the window and the video."""
    with ExitStack() as stack:
        outputs: list[Video | Window] = []
        if video is not None:
            outputs.append(stack.enter_context(Video(video)))
        window = stack.enter_context(Window(f"rlapp: {name}")) if render else None
        if window:
            outputs.append(window)

        def show(episode: Episode) -> None:
            if outputs:
                frame, fps = episode.apply(picture_of)
                for output in outputs:
                    output.add(frame, fps)
            if window and window.closed and window in outputs:
                if stop_on_close:
                    raise WindowClosedError
                logger.info("The window was closed. Finishing the evaluation without it.")
                outputs.remove(window)

        yield show if outputs else None
