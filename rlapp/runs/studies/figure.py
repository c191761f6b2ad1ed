"""Draws learning curves: a column for each environment, and a row for each metric."""

import io
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rlapp.errors import UsageError
from rlapp.runs.storage import files
from rlapp.runs.studies.curves import (
    Run,
    SeedGroup,
    at_steps,
    check_logged,
    common_band,
    find_runs,
    group_runs,
    logged_tags,
)
from rlapp.runs.studies.jobs import EVAL_RETURN

logger = logging.getLogger(__name__)

_TRAINING_RETURN = "rollout/ep_rew_mean"
_WIN_RATE = "eval/win_rate"
_AXIS_NAMES = {
    "step": "Environment steps",
    "seconds": "Training time (s)",
    EVAL_RETURN: "Evaluation return",
    _TRAINING_RETURN: "Training return",
}
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_DASHES = ["-", "--", "-.", ":"]
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
    "text.parse_math": False,  # A `$` in a user's label is no formula.
}
_BAND_NOTE = "Interquartile mean with 95% bootstrap interval"
_FORMATS = ("png", "svg", "pdf")


def plot(
    folders: Sequence[Path], output: Path, metrics: Sequence[str], x_axis: str
) -> list[SeedGroup]:
    """Writes the figure of the runs under `folders`, and returns how they were grouped."""
    kind = output.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise UsageError(f"Cannot tell the format of {output}. End it in .png, .svg or .pdf.")
    runs = find_runs(folders)
    metrics = metrics or [_default_metric(runs)]
    for metric in metrics:
        check_logged(runs, metric)
    groups = group_runs(runs)
    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        draw(groups, metrics, x_axis).savefig(image, format=kind, dpi=200, bbox_inches="tight")
    with files.writing_in(output.parent):
        output.parent.mkdir(parents=True, exist_ok=True)
        files.replace_file(output, image.getvalue())
    return groups


def _default_metric(runs: Sequence[Run]) -> str:
    """The training return is logged most often, but in self-play it says nothing of skill."""
    tags = logged_tags(runs)
    return _TRAINING_RETURN if _TRAINING_RETURN in tags and _WIN_RATE not in tags else EVAL_RETURN


def draw(groups: Sequence[SeedGroup], metrics: Sequence[str], x_axis: str) -> Figure:
    envs = list(dict.fromkeys(group.env for group in groups))
    looks = itertools.cycle(itertools.product(_DASHES, _COLOURS))
    styles: dict[str, dict[str, Any]] = {
        label: {"linestyle": dashes, "color": colour}
        for label, (dashes, colour) in zip(
            dict.fromkeys(x.label for x in groups), looks, strict=False
        )
    }
    size = (1.2 + 3.8 * len(envs), 0.7 + 2.5 * len(metrics))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(metrics), len(envs), sharex="col", squeeze=False)
    counts: dict[str, set[int]] = {}
    for (row, column), panel in np.ndenumerate(panels):
        env, metric = envs[column], metrics[row]
        for group in (group for group in groups if group.env == env):
            if count := _draw_group(panel, group, metric, x_axis, styles[group.label]):
                counts.setdefault(group.label, set()).add(count)
        panel.set_title(env if row == 0 else "")
        panel.set_ylabel(_AXIS_NAMES.get(metric, metric))
        panel.set_xlabel(_AXIS_NAMES[x_axis] if row == len(metrics) - 1 else "")
        if x_axis == "step":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels[-1]:
        panel.set_xlim(left=0)

    labels = [f"{label} ({_runs(found)})" for label, found in counts.items()]
    longest = max(map(len, labels), default=1)
    # Below the panels, where it hides no curve however long it is.
    figure.legend(
        [Line2D([], [], linewidth=1.8, **styles[label]) for label in counts],
        labels,
        loc="upper center",
        bbox_to_anchor=(0.54, 0),
        borderaxespad=0,
        title=_BAND_NOTE if any(max(found) > 1 for found in counts.values()) else None,
        title_fontsize=7.5,
        ncols=max(1, int(size[0] * 14 // (longest + 6))),
    )
    return figure


def _runs(counts: set[int]) -> str:
    if len(counts) > 1:
        return f"{min(counts)} to {max(counts)} runs"
    return "1 run" if counts == {1} else f"{min(counts)} runs"


def _draw_group(
    panel: Axes, group: SeedGroup, metric: str, x_axis: str, style: dict[str, Any]
) -> int:
    """Returns how many of the group's runs have the metric."""
    series = [xy for xy in (run.series(metric, x_axis) for run in group.runs) if xy.size]
    if len(series) < len(group.runs):
        lacking = len(group.runs) - len(series)
        logger.info(f"{group.label}: {lacking} of {len(group.runs)} runs have no {metric}.")
    if not series:
        return 0
    band = common_band(series)
    colour = style["color"]
    dotted_end = {**style, "markevery": [-1]}  # It shows where a curve ends, even under another.
    if len(band.steps):
        panel.plot(band.x, band.middle, marker="o", ms=4.5, linewidth=1.8, zorder=3, **dotted_end)
        panel.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
    if len(band.steps) == 1:
        panel.vlines(band.x, band.low, band.high, color=colour, alpha=0.3, linewidth=4)
    for run in series:
        for steps in _outside(run[0], band.steps):
            x, y = at_steps(run, steps)
            marker = "o" if steps[-1] == run[0, -1] else ""
            panel.plot(x, y, marker=marker, ms=2.5, linewidth=0.7, alpha=0.7, **dotted_end)
    return len(series)


def _outside(steps: np.ndarray, common: np.ndarray) -> list[np.ndarray]:
    """The stretches of a run before and after the band, but for those too short to see."""
    if not len(common):
        return [steps]
    before = np.append(steps[steps < common[0]], common[0])
    after = np.append(common[-1], steps[steps > common[-1]])
    return [part for part in (before, after) if part[-1] - part[0] > 0.02 * steps[-1]]
