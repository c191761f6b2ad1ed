"""`rlapp diagnose`: why a run learns nothing."""

import json
from pathlib import Path

import click

from rlapp.cli.options import json_option
from rlapp.cli.playback import run_argument


@click.command("diagnose")
@run_argument()
@json_option
def command(path: Path, as_json: bool) -> None:
    """Say what is wrong with a run, and what to try.

    RUN is a run folder, finished or not, or a checkpoint inside one. The gravest finding comes
    first. The exit status is 0 with or without findings.
    """
    from rlapp.runs.diagnosis.diagnose import diagnose

    diagnosis = diagnose(path)
    click.echo(json.dumps(diagnosis.to_dict(), allow_nan=False) if as_json else str(diagnosis))
