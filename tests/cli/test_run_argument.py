"""Every command takes a run in the same way."""

import click
import pytest
from click.testing import CliRunner

from rlapp.cli.main import main
from rlapp.cli.playback import run_argument

COMMANDS = pytest.mark.parametrize(
    "command",
    [
        ["watch", "--video", "v.mp4"],
        ["play"],
        ["export", "--format", "onnx", "-o", "m.onnx"],
        ["inspect"],
    ],
    ids=lambda words: words[0],
)


@COMMANDS
@pytest.mark.parametrize(
    ("run", "message"),
    [
        (["nowhere"], "no checkpoint or run folder at nowhere"),
        (["--checkpoint", "nowhere"], "no checkpoint or run folder at nowhere"),
        (["a", "--checkpoint", "b"], "given twice, as a and as --checkpoint b"),
        ([], "Missing argument 'RUN'"),
    ],
    ids=["argument", "option", "both", "neither"],
)
def test_a_run_is_given_once(command, run, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, [*command, *run])
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_run_may_be_optional():
    @click.command()
    @run_argument(required=False)
    @click.option("--other", default="x")
    def command(path, other):
        click.echo(f"{path} {other}")

    assert CliRunner().invoke(command, []).stdout == "None x\n"
    assert CliRunner().invoke(command, [".", "--other", "y"]).stdout == ". y\n"
