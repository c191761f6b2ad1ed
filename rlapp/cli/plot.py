"""`rlapp plot`: learning curves."""

from pathlib import Path

import click


@click.command("plot")
@click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="The figure to write: .png, .svg or .pdf.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="TAG",
    help="A logged metric; repeat it for more panels.  [default: the training return]",
)
@click.option(
    "--x",
    "x_axis",
    type=click.Choice(["steps", "seconds"], case_sensitive=False),
    default="steps",
    show_default=True,
    help="Environment steps, or training time.",
)
def command(folders: tuple[Path, ...], output: Path, metrics: tuple[str, ...], x_axis: str) -> None:
    """Draw learning curves of runs and sweeps.

    Runs that differ only in their seed make one curve: the interquartile mean, with a 95%
    bootstrap interval.
    """
    from rlapp.runs.studies.figure import plot

    groups = plot(folders, output, metrics, "step" if x_axis == "steps" else x_axis)
    runs = sum(len(group.runs) for group in groups)
    click.echo(f"Wrote {output} (runs: {runs}, groups: {len(groups)}).", err=True)
