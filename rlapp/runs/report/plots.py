"""The page's plots. Each is a picture of its own, so that they can flow on a narrow screen."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlapp.configs.constraints import parse_constraint
from rlapp.runs.diagnosis.history import RETURN, History
from rlapp.runs.report.replay import Trace
from rlapp.runs.studies.figure import COLOURS, STYLE

_MOST_POINTS = 600
_LEVELS: dict[str, Any] = {
    "baseline": {"color": "#555555", "linestyle": "--"},
    "limit": {"color": "#b3261e", "linestyle": ":"},
}
Points = Sequence[tuple[float, float]]


class Plot(NamedTuple):
    title: str
    svg: bytes


def learning_curves(run: History, limits: Sequence[str]) -> list[Plot]:
    """The return, and each number that has a limit. Without an environment, the losses."""

    def curve(title: str, training: str, evaluation: str, limit: float | None = None) -> Plot:
        lines = {
            name: [(row["step"], row[tag]) for row in run.rows if tag in row]
            for name, tag in {"evaluation": evaluation, "training": training}.items()
        }
        baseline = run.values(evaluation.replace("eval/", "baseline/", 1))[-1:]
        levels = dict(zip(["baseline"], baseline, strict=False))
        levels |= {} if limit is None else {"limit": limit}
        x = "gradient steps" if run.config.dataset else "environment steps"
        return Plot(title, _draw(lines, levels, x, height=2.4))

    plots = []
    if run.config.has_env:
        plots.append(curve("Return", "" if run.is_self_play else RETURN, "eval/mean_reward"))
    for limit in map(parse_constraint, limits):
        plots.append(curve(limit.tag, limit.tag, f"eval/{limit.tag}", limit.limit))
    if run.config.dataset:
        losses = {tag for row in run.rows for tag in row if tag.endswith("_loss")}
        plots += [curve(tag.partition("/")[2], tag, "") for tag in sorted(losses) or ["train/loss"]]
    return plots


def episode_plots(traces: Mapping[str, Trace]) -> list[Plot]:
    names = dict.fromkeys(name for trace in traces.values() for name in trace.series)
    order = ("observation", "action", "return")
    return [
        Plot(name, _draw({k: x.series[name] for k, x in traces.items()}, {}, "step", 1.6, False))
        for kind in order
        for name in names
        if name.startswith(kind)
    ]


def _draw(
    lines: Mapping[str, Points],
    levels: Mapping[str, float],
    x_name: str,
    height: float,
    has_legend: bool = True,
) -> bytes:
    """It draws none of a user's text, which the page sets in the reader's own fonts."""
    image = io.BytesIO()
    style: dict[Any, Any] = STYLE | {"svg.hashsalt": "rlapp", "svg.fonttype": "none"}
    style |= {"legend.columnspacing": 0.8, "legend.handlelength": 1.4, "legend.handletextpad": 0.4}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(1.75 * height, height), layout="constrained")
        panel = figure.subplots()
        for order, (name, points) in enumerate(lines.items()):
            if points:
                x, y = np.transpose(points[:: -(len(points) // -_MOST_POINTS)])
                marker = "o" if len(x) <= 25 else ""
                look: dict[str, Any] = {"color": COLOURS[order], "lw": 1.5 - 0.5 * order, "ms": 3}
                panel.plot(x, y, marker=marker, label=name, zorder=3 - order / 2, **look)
        for name, value in levels.items():
            panel.axhline(value, label=name, linewidth=1, **_LEVELS[name])
        panel.set_xlabel(x_name)
        panel.set_xlim(left=0)
        panel.locator_params(nbins=5)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if has_legend and len(panel.lines) > 1:
            figure.legend(loc="outside upper right", ncols=4, borderaxespad=0)
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return image.getvalue()
