"""Shows a run's progress: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

if TYPE_CHECKING:
    from rlapp.runs.training.callbacks import RunState

_LINE_SECONDS = 30.0  # A plain line comes at each tenth of the run, and at least this often.
_BAR = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{remaining} left{postfix}]"


class ProgressDisplay:
    def __init__(self) -> None:
        self._bar: Any = None
        self._last_line = (time.monotonic(), 0)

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
            self._bar.set_postfix_str(_figures(run), refresh=False)
            self._bar.update(steps - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _print_line(self, run: "RunState", steps: int) -> None:
        now, tenths = time.monotonic(), steps * 10 // run.total_steps
        last_time, last_tenths = self._last_line
        if "time/fps" in run.metrics and (tenths > last_tenths or now - last_time > _LINE_SECONDS):
            self._last_line = (now, tenths)
            left = tqdm.format_interval((run.total_steps - steps) / run.metrics["time/fps"])
            position = f"{run.steps:,}/{run.total_steps:,} steps"
            click.echo(f"{position}, {_figures(run)}, {left} left", err=True)


def _figures(run: "RunState") -> str:
    from rlapp.runs.evaluation.report import AGAINST

    metrics = run.metrics
    if run.policy.description.players == 2:  # A return against oneself says nothing.
        rates = [
            f"{tag.removeprefix(AGAINST)} {x:.0%}"
            for tag, x in metrics.items()
            if tag.startswith(AGAINST)
        ]
        if rates:
            return "v " + ", ".join(rates)
        metrics = {"time/fps": metrics["time/fps"]}
    labels = {"rollout/ep_rew_mean": "return", "eval/mean_reward": "eval"}
    returns = [f"{label} {metrics[tag]:.4g}" for tag, label in labels.items() if tag in metrics]
    return ", ".join([*returns, f"{metrics['time/fps']:,.0f} steps/s"])
