"""Shows a run's progress: a bar on a terminal, plain lines anywhere else."""

import math
import sys
from collections.abc import Hashable
from time import monotonic
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from rlapp.cli.tables import figure
from rlapp.cli.wrapping import WIDTH

if TYPE_CHECKING:
    from rlapp.runs.training.callbacks import RunState

_SHORTEST_PAUSE = 5.0  # Seconds between plain lines.
_LONGEST_PAUSE = 30.0
_BAR = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{remaining} left{postfix}]"
_BAR_WIDTH = 38  # Without the figures, and with a few cells to fill.


class Pace:
    """Says when a plain line is due: at the first and last news, and calmly in between."""

    def __init__(self) -> None:
        self._time = -math.inf
        self._news: Hashable = None

    def is_due(self, news: Hashable, is_last: bool) -> bool:
        pause = _LONGEST_PAUSE if news == self._news else 0 if is_last else _SHORTEST_PAUSE
        if monotonic() - self._time < pause:
            return False
        self._time, self._news = monotonic(), news
        return True


class ProgressDisplay:
    def __init__(self) -> None:
        self._bar: Any = None
        self._pace = Pace()

    def __call__(self, run: "RunState") -> None:
        steps = min(run.steps, run.total_steps)
        if not sys.stderr.isatty():
            self._print_line(run, steps)
            return
        if self._bar is None:
            self._bar = tqdm(
                total=run.total_steps,
                initial=steps,
                unit_scale=True,
                dynamic_ncols=True,
                bar_format=_BAR,
                postfix="compiling",
            )
        if "time/fps" in run.metrics:
            room = (self._bar.ncols or WIDTH) - _BAR_WIDTH
            self._bar.set_postfix_str(_figures(run, room), refresh=False)
            self._bar.update(steps - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _print_line(self, run: "RunState", steps: int) -> None:
        tenths = steps * 10 // run.total_steps
        if "time/fps" in run.metrics and self._pace.is_due(tenths, is_last=tenths == 10):
            position = f"{_count(steps)}/{_count(run.total_steps)} steps, "
            seconds = (run.total_steps - steps) / run.metrics["time/fps"]
            left = f", {tqdm.format_interval(seconds)} left"
            click.echo(position + _figures(run, WIDTH - len(position + left)) + left, err=True)


def _count(number: float) -> str:
    return tqdm.format_sizeof(number) if number >= 1000 else f"{number:.3g}"


def _figures(run: "RunState", room: int) -> str:
    """As many as fit, the most telling first."""
    from rlapp.runs.evaluation.report import AGAINST

    metrics = run.metrics
    if run.policy.description.has_opponents:  # A return against oneself says nothing.
        rates = {
            tag.removeprefix(AGAINST): x for tag, x in metrics.items() if tag.startswith(AGAINST)
        }
        parts = [f"{name[:20]} {rate:.0%}" for name, rate in rates.items()]
        parts[:1] = [f"v {first}" for first in parts[:1]]
    else:
        labels = {"rollout/ep_rew_mean": "return", "eval/mean_reward": "eval"}
        labels["baseline/mean_reward"] = "baseline"
        parts = [f"{name} {figure(metrics[tag])}" for tag, name in labels.items() if tag in metrics]
    if "eval/excess" in metrics:
        parts.append("limits not kept" if metrics["eval/excess"] else "limits kept")
    parts.append(f"{_count(metrics['time/fps'])} steps/s")
    while len(parts) > 1 and len(", ".join(parts)) > room:
        parts.pop()
    return ", ".join(parts)
