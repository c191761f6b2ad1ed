"""`rlapp plot`: learning curves."""

import json
from pathlib import Path

import click

from rlapp.cli.options import FILE, PATH, json_option
from rlapp.cli.wrapping import fill


@click.command("plot")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@click.option(
    "--output",
    "-o",
    required=True,
    type=FILE,
    help="The figure to write: .png, .svg or .pdf.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="TAG",
    help="A logged metric; repeat it for more panels.  [default: the training return, and for a "
    "sweep the evaluations of its table]",
)
@click.option(
    "--x",
    "x_axis",
    type=click.Choice(["steps", "seconds"], case_sensitive=False),
    default="steps",
    show_default=True,
    help="Environment steps, or training time.",
)
@click.option("--title", metavar="TEXT", help="A title above the figure.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="TEXT",
    help="A curve's name in the legend. Give one for each curve, in the order of the folders, "
    "and of a sweep's table.",
)
@json_option
def command(
    folders: tuple[Path, ...],
    output: Path,
    metrics: tuple[str, ...],
    x_axis: str,
    title: str | None,
    labels: tuple[str, ...],
    as_json: bool,
) -> None:
    """Draw learning curves of runs and sweeps.

    Runs that differ only in their seed make one curve: the interquartile mean, with a 95%
    bootstrap interval.
    """
    from rlapp.runs.studies.figure import plot

    result = plot(folders, output, metrics=metrics, x=x_axis, title=title, labels=labels)
    curves = result["curves"]
    counts = f"(runs: {sum(len(curve['runs']) for curve in curves)}, groups: {len(curves)})."
    click.echo(fill(f"Wrote {output} {counts}", keep=[f"Wrote {output}", counts]), err=True)
    if as_json:
        click.echo(json.dumps(result, allow_nan=False))
