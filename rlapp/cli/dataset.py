"""`rlapp dataset`: a table of logs as a dataset to learn from."""

import importlib.util
import json
from collections.abc import Callable
from pathlib import Path

import click

from rlapp.cli.options import FILE, PATH, json_option
from rlapp.cli.wrapping import beside
from rlapp.errors import UsageError
from rlapp.system.extras import needs_extra
from rlapp.system.paths import quoted


def _names(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str]:
    names = [name.strip() for text in given for name in text.split(",") if name.strip()]
    if param.required and not names:
        raise click.BadParameter("Name at least one column.")
    return names


def _columns(flag: str, text: str, required: bool = True) -> Callable:
    return click.option(
        flag, multiple=True, required=required, callback=_names, metavar="A,B", help=text
    )


@click.command("dataset")
@click.argument("source", metavar="FILE", type=FILE)
@click.option("--output", "-o", type=PATH, required=True, metavar="DIR", help="A new folder.")
@_columns("--observation", "The columns of what was seen, in this order.")
@_columns("--action", "The columns of what was then done.")
@click.option("--reward", required=True, metavar="COLUMN", help="The reward that followed.")
@click.option("--episode", metavar="COLUMN", help="Its value changes between episodes.")
@click.option(
    "--terminated", metavar="COLUMN", help="True where the task ended, and not just time."
)
@_columns("--discrete", "Those that are a choice among their values.", required=False)
@click.option("--like", metavar="DIR", help="An earlier dataset, whose choices keep their numbers.")
@json_option
def command(source: Path, output: Path, as_json: bool, **columns: str) -> None:
    """Turn a CSV or Parquet file into a Minari dataset.

    Each row of FILE holds an observation, the action then taken, and the reward that followed.
    """
    if importlib.util.find_spec("pyarrow") is None:
        raise UsageError(needs_extra("rlapp dataset", "minari"))
    from rlapp.runs.datasets.table import Layout, convert_table

    found = convert_table(source, output, Layout(**columns))
    if as_json:
        click.echo(json.dumps(found))
        return
    episodes = f"{found['episodes']:,} episode{'s' * (found['episodes'] > 1)}"
    lines = [
        (
            "Read",
            f"{found['rows']:,} rows in {episodes}, of which {found['terminated']:,} terminated",
        ),
        ("Observation", ", ".join(found["observation"])),
        *(
            ("Action", f"{x}, from {low:g} to {high:g}")
            for x, (low, high) in found["ranges"].items()
        ),
        *(
            ("Choice", f"{name}: " + ", ".join(f"{n} = {x!r}" for n, x in enumerate(values)))
            for name, values in found["choices"].items()
        ),
        ("Mean return", f"{found['mean_return']:,.5g}"),
    ]
    for label, text in lines:
        click.echo(beside(f"{label:<13}", text))
    click.echo(f"\nNext:\n  rlapp train --dataset {quoted(output)}", err=True)
