"""What `sweep` and `tune` share on the terminal: one progress display, and stopping cleanly."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
from tqdm import tqdm

from rlapp.cli.progress import Pace

if TYPE_CHECKING:
    from rlapp.runs.studies.pool import OnProgress, StudyStatus

jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Runs to train side by side.  [default: one a core]",
)


def metric_name(tag: str) -> str:
    """How text names what a study compares. A key of `info` stays as it is."""
    name = "return" if tag == "eval/mean_reward" else tag.removeprefix("eval/")
    return name if "/" in name else name.replace("_", " ")


class _Display:
    """A bar on a terminal. Elsewhere, plain lines as the runs end."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None
        self._stage: str | None = None
        self._pace = Pace()

    def show(self, progress: "StudyStatus") -> None:
        counts = f"{progress.finished}/{progress.total} done, {progress.running} running"
        counts += f", {progress.failed} failed" if progress.failed else ""
        done = min(progress.finished + progress.partial, progress.total)
        if not sys.stderr.isatty():
            news = (progress.stage, progress.finished)
            if self._pace.is_due(news, is_last=progress.finished >= progress.total):
                share = f", {done / progress.total:.0%} of the steps" if progress.partial else ""
                click.echo(f"{progress.stage}: {counts}{share}", err=True)
        else:
            if self._bar is None or self._stage != progress.stage:
                self.close()
                self._bar = tqdm(
                    desc=progress.stage,
                    initial=done,
                    smoothing=0,
                    dynamic_ncols=True,
                    bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
                )
            self._bar.total, self._bar.n = progress.total, done
            self._bar.set_postfix_str(counts)
        self._stage = progress.stage

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def study_display() -> Iterator["OnProgress"]:
    """Within it, SIGTERM unwinds as Ctrl-C does, so that the runs are saved before we exit."""
    display = _Display()
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield display.show
    finally:
        signal.signal(signal.SIGTERM, previous)
        display.close()
