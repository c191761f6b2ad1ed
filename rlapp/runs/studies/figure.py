"""Draws learning curves: a column for each environment, and a row for each metric."""

import io
import itertools
import logging
import os
import re
import textwrap
import warnings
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
    with_labels,
)
from rlapp.runs.studies.estimates import show_figure
from rlapp.runs.studies.fonts import fonts_for
from rlapp.runs.studies.jobs import EVAL_RETURN
from rlapp.system import paths

logger = logging.getLogger(__name__)

_TRAINING_RETURN = "rollout/ep_rew_mean"
_WIN_RATE = "eval/win_rate"
_AXIS_NAMES = {
    "step": "Environment steps",
    "seconds": "Training time (s)",
    EVAL_RETURN: "Evaluation return",
    _TRAINING_RETURN: "Training return\n(last 100 episodes, while exploring)",
}
_X_AXES = {"steps": "step", "seconds": "seconds"}
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_GREY = "#555555"
_DASHES = ["-", "--", "-.", ":"]
STYLE: dict[Any, Any] = {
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
    runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    metrics: str | Sequence[str] = (),
    x: str = "steps",
    title: str | None = None,
    labels: str | Sequence[str] = (),
) -> dict[str, Any]:
    """Draws the learning curves of the runs in or under the folders `runs`, as `rlapp plot` does.

    Returns what that command prints with `--json`.
    """
    output = paths.expanded(Path(output))
    kind = output.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise UsageError(f"Cannot tell the format of {output}. End it in .png, .svg or .pdf.")
    if x not in _X_AXES:
        raise UsageError(f"x is {x!r}. Choose steps or seconds.")
    found = find_runs([paths.expanded(folder) for folder in _listed(runs)])
    if not found:
        raise UsageError("There is nothing to plot. Give the folder of a run or a sweep.")
    # What a study compared the runs by. Asking for other metrics alone leaves its panel out.
    asked = _listed(metrics)
    compared = next((tag for run in found for tag in run.final if tag in asked or not asked), None)
    metrics = asked or _default_metrics(found, compared)
    for metric in metrics:
        check_logged(found, metric)
    groups = unlabelled = group_runs(found)
    if labels := [_drawable(label) for label in _listed(labels)]:
        groups = with_labels(unlabelled, labels)
        for label, group in zip(labels, unlabelled, strict=True):
            logger.info(f"{label} is {group.label} on {group.env}.")
    image = _render(groups, metrics, _X_AXES[x], title and _drawable(title), compared, kind)
    with files.writing_in(output.parent):
        output.parent.mkdir(parents=True, exist_ok=True)
        files.replace_file(output, image)
    curves = [_curve(group, compared) for group in groups]
    return {"output": str(output), "title": title, "metrics": metrics, "x": x, "curves": curves}


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value or ())


def _drawable(text: object) -> str:
    """Without control codes, and the bytes of an argument that are not UTF-8."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]", " ", str(text))


def _curve(group: SeedGroup, compared: str | None) -> dict[str, Any]:
    iqm, ci95 = group.final(compared) if compared else (None, None)
    folders = [str(run.folder) for run in group.runs]
    final = {"iqm": iqm, "ci95": ci95 and list(ci95)}
    return {"label": group.label, "env": group.env, "runs": folders, **final}


def _default_metrics(runs: Sequence[Run], compared: str | None) -> list[str]:
    """The training return is logged most often, but in self-play it says nothing of skill."""
    tags = logged_tags(runs)
    usual = _TRAINING_RETURN if _TRAINING_RETURN in tags and _WIN_RATE not in tags else EVAL_RETURN
    has_curve = any(sum(compared in row for row in run.rows) > 1 for run in runs)
    return [usual, compared] if compared and compared != usual and has_curve else [usual]


def _render(
    groups: Sequence[SeedGroup],
    metrics: Sequence[str],
    x_axis: str,
    title: str | None,
    compared: str | None,
    kind: str,
) -> bytes:
    texts = [title or "", *metrics, *(group.label + group.env for group in groups)]
    families, missing = fonts_for("".join(texts))
    style: dict[Any, Any] = STYLE | {"font.family": families}
    if missing and kind == "svg":
        style["svg.fonttype"] = "none"  # The viewer's fonts draw the text.
    elif missing:
        logger.warning(
            f"No font that matplotlib knows has {missing[:20]}, so boxes are drawn instead. "
            "Write an .svg, or install such a font and delete the fontlist files in "
            f"{matplotlib.get_cachedir()}."
        )
    image = io.BytesIO()
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = draw(groups, metrics, x_axis, title, compared)
        figure.savefig(image, format=kind, dpi=200, bbox_inches="tight")
    return image.getvalue()


def draw(
    groups: Sequence[SeedGroup],
    metrics: Sequence[str],
    x_axis: str,
    title: str | None = None,
    compared: str | None = None,
) -> Figure:
    """With `compared`, a last row shows the runs' final scores by that metric."""
    envs = list(dict.fromkeys(group.env for group in groups))
    columns = [[group for group in groups if group.env == env] for env in envs]
    looks = itertools.cycle(itertools.product(_DASHES, COLOURS))
    styles: dict[str, dict[str, Any]] = {
        label: {"linestyle": dashes, "color": colour}
        for label, (dashes, colour) in zip(
            dict.fromkeys(x.label for x in groups), looks, strict=False
        )
    }
    heights = [2.5] * len(metrics) + [0.2 + 0.22 * max(map(len, columns))] * bool(compared)
    size = (1.2 + 3.8 * len(envs), 0.7 + sum(heights) + 0.6 * bool(compared))
    figure = Figure(figsize=size, layout="constrained")
    if title:
        lines = (textwrap.fill(line, int(size[0] * 11)) for line in title.splitlines())
        figure.suptitle("\n".join(lines), fontsize=11)
    grid = figure.subplots(len(heights), len(envs), height_ratios=heights, squeeze=False)
    panels = grid[: len(metrics)]
    counts: dict[str, set[int]] = {}
    for (row, column), panel in np.ndenumerate(panels):
        env, metric = envs[column], metrics[row]
        if row:
            panel.sharex(panels[0, column])
        panel.tick_params(labelbottom=row == len(metrics) - 1)
        for group in columns[column]:
            if count := _draw_group(panel, group, metric, x_axis, styles[group.label]):
                counts.setdefault(group.label, set()).add(count)
        _draw_baseline(panel, columns[column][0].runs[0], metric)
        panel.set_title(env if row == 0 else "")
        panel.set_ylabel(_axis_name(metric, columns[column]))
        panel.set_xlabel(_AXIS_NAMES[x_axis] if row == len(metrics) - 1 else "")
        if x_axis == "step":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels[-1]:
        panel.set_xlim(left=0)
    if compared:
        for panel, peers in zip(grid[-1], columns, strict=True):
            _draw_finals(panel, peers, compared, styles)

    counts = {label: counts[label] for label in styles if label in counts}
    labels = [f"{label} ({_runs(found)})" for label, found in counts.items()]
    longest = max(map(len, labels), default=1)
    # Below the panels, where it hides no curve however long it is.
    legend = figure.legend(
        [Line2D([], [], linewidth=1.8, **styles[label]) for label in counts],
        [""] * len(labels),
        loc="upper center",
        bbox_to_anchor=(0.54, 0),
        borderaxespad=0,
        title=_BAND_NOTE if any(max(found) > 1 for found in counts.values()) else None,
        title_fontsize=7.5,
        ncols=max(1, int(size[0] * 14 // (longest + 6))),
    )
    # Older versions of matplotlib would leave out a label that begins with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return figure


def _draw_baseline(panel: Axes, run: Run, metric: str) -> None:
    tag = (EVAL_RETURN if metric == _TRAINING_RETURN else metric).replace("eval/", "baseline/", 1)
    values = [row[tag] for row in run.rows if tag in row and tag.startswith("baseline/")]
    if values:
        panel.axhline(values[-1], color=_GREY, linestyle="--", linewidth=1)
        place: dict[str, Any] = {"ha": "right", "va": "bottom", "textcoords": "offset points"}
        place |= {"xycoords": panel.get_yaxis_transform(), "color": _GREY}
        panel.annotate(_drawable(run.settings["baseline"]), (1, values[-1]), (0, 2), **place)


def _axis_name(metric: str, groups: Sequence[SeedGroup]) -> str:
    name = _AXIS_NAMES.get(metric, metric)
    opponents = dict.fromkeys(filter(None, (group.runs[0].opponent for group in groups)))
    if opponents and metric in (EVAL_RETURN, _WIN_RATE):
        return f"{name}\nagainst {' or '.join(opponents)}"
    return name


def _draw_finals(
    panel: Axes, groups: Sequence[SeedGroup], metric: str, styles: dict[str, dict[str, Any]]
) -> None:
    """The figures of a sweep's table, a line for each group in the legend's order."""
    values = []
    for place, group in enumerate(groups):
        iqm, interval = group.final(metric)
        style = styles[group.label]
        if interval:
            panel.plot(interval, [place] * 2, marker="|", linewidth=1.8, **style)
        if iqm is not None:
            panel.plot(iqm, place, marker="o", ms=5.5, **style)
        values.append(show_figure(iqm))
    panel.set_yticks(range(len(groups)), values)
    panel.set_ylim(len(groups) - 0.4, -0.6)
    panel.locator_params(axis="x", nbins=6)
    panel.grid(visible=False, axis="y")
    name = _axis_name(metric, groups).replace("\n", " ")
    panel.set_xlabel(f"{name}\nat the end of each run, as in the table")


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
