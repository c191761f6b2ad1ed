"""`rlapp report`: one page about a run."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from rlapp.cli.options import COUNT, PATH, json_option, trust_option
from rlapp.cli.playback import evidence_options, run_argument, seed_option
from rlapp.cli.wrapping import fill


@click.command("report")
@run_argument()
@click.option("--output", type=PATH, default="report.html", show_default=True, metavar="FILE")
@evidence_options
@click.option("--episodes", type=COUNT, default=100, show_default=True, metavar="N")
@seed_option
@click.option("--env", metavar="ID", help="Play another environment with the same spaces.")
@trust_option
@json_option
def command(path: Path, as_json: bool, **options: Any) -> None:
    """Write the evidence about a run as one web page.

    It needs no network and no script. Without --against, the run's baseline is compared.
    """
    from rlapp.runs.report.page import report

    with redirect_stdout(sys.stderr):  # An environment's own prints must not spoil the result.
        found = report(path, **options)
    if as_json:
        click.echo(json.dumps(found, allow_nan=False))
    else:
        click.echo(f"{fill(' '.join(found['verdict']))}\n\nWrote {found['output']}")
