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
from rlapp.runs.studies.curves import Group, check_logged, common_band, find_runs, group_runs
from rlapp.runs.studies.jobs import EVAL_RETURN, writing_in

logger = logging.getLogger(__name__)

_TRAINING_RETURN = "rollout/ep_rew_mean"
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
_FORMATS = ("png", "svg", "pdf")


def plot(folders: Sequence[Path], output: Path, metrics: Sequence[str], x_axis: str) -> list[Group]:
    """Writes the figure of the runs under `folders`, and returns how they were grouped."""
    kind = output.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise UsageError(f"Cannot tell the format of {output}. End it in .png, .svg or .pdf.")
    runs = find_runs(folders)
    if not metrics:
        evaluations = max(sum(EVAL_RETURN in row for row in run.rows) for run in runs)
        trained = any(_TRAINING_RETURN in row for run in runs for row in run.rows)
        metrics = [_TRAINING_RETURN if evaluations < 2 and trained else EVAL_RETURN]
    for metric in metrics:
        check_logged(runs, metric)
    groups = group_runs(runs)
    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        draw(groups, metrics, x_axis).savefig(image, format=kind, dpi=200, bbox_inches="tight")
    with writing_in(output.parent):
        output.parent.mkdir(parents=True, exist_ok=True)
        files.replace_file(output, image.getvalue())
    return groups


def draw(groups: Sequence[Group], metrics: Sequence[str], x_axis: str) -> Figure:
    envs = list(dict.fromkeys(group.env for group in groups))
    looks = itertools.cycle(itertools.product(_DASHES, _COLOURS))
    styles = {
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
        ncols=max(1, int(size[0] * 14 // (longest + 6))),
    )
    return figure


def _runs(counts: set[int]) -> str:
    if len(counts) > 1:
        return f"{min(counts)} to {max(counts)} runs"
    return "1 run" if counts == {1} else f"{min(counts)} runs"


def _draw_group(panel: Axes, group: Group, metric: str, x_axis: str, style: dict[str, Any]) -> int:
    """Returns how many of the group's runs have the metric."""
    series = [xy for xy in (run.series(metric, x_axis) for run in group.runs) if xy.size]
    if len(series) < len(group.runs):
        lacking = len(group.runs) - len(series)
        logger.info(f"{group.label}: {lacking} of {len(group.runs)} runs have no {metric}.")
    if len(series) == 1:
        marker = "o" if series[0].shape[1] == 1 else ""
        panel.plot(*series[0], linewidth=1.8, marker=marker, markersize=4, **style)
    elif series:
        band = common_band(series)
        colour = style["color"]
        panel.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
        panel.plot(band.x, band.middle, linewidth=1.8, zorder=3, **style)
        if len(band.x) == 1:
            panel.vlines(band.x, band.low, band.high, color=colour, alpha=0.4, linewidth=3)
            panel.plot(band.x, band.middle, "o", color=colour, markersize=4)
        ends = [x[-1] for x, _ in series]
        if not len(band.x) or min(ends) < 0.98 * max(ends):
            for x, y in series:  # Each goes on alone from where the first one ended.
                start = band.x[-1] if len(band.x) else x[0]
                tail = np.append(start, x[x > start])
                panel.plot(tail, np.interp(tail, x, y), linewidth=0.7, alpha=0.6, **style)
                panel.plot(x[-1], y[-1], "o", color=colour, markersize=2.5, zorder=4)
    return len(series)
