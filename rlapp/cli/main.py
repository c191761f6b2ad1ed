"""The `rlapp` command: finds the subcommand, and turns errors into messages and exit statuses."""

import atexit
import contextlib
import importlib
import logging
import os
import sys
from typing import Any

import click
from tqdm import tqdm

from rlapp.cli.wrapping import format_message
from rlapp.errors import RlappError
from rlapp.system.gpus import allow_hiding_gpus
from rlapp.system.streams import guard_streams
from rlapp.version import __version__

# Each command's module holds a `command`, and imports what is slow only when it runs.
_MODULES = {
    "train": "train",
    "eval": "evaluate",
    "watch": "watch",
    "play": "play",
    "list": "list_presets",
    "inspect": "inspect",
    "diagnose": "diagnose",
    "check-env": "check_env",
    "check-agent": "check_agent",
    "sweep": "sweep",
    "tune": "tune",
    "plot": "plot",
    "export": "export",
    "report": "report",
    "dataset": "dataset",
}


class _MessageHandler(logging.Handler):
    """Prints the library's messages on stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(format_message(record), file=sys.stderr)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        return importlib.import_module(f"rlapp.cli.{_MODULES[cmd_name]}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RlappError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rlapp")
def main() -> None:
    """Train, evaluate and ship reinforcement-learning policies.

    Start with `rlapp train cartpole`.
    """
    logger = logging.getLogger("rlapp")
    logger.handlers = [_MessageHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def run() -> None:
    """The program. Once TensorFlow is loaded, it skips the interpreter's teardown.

    That takes about a second, and never ends if a cluster's other workers are gone.
    """
    guard_streams()
    allow_hiding_gpus()
    try:
        main(prog_name="rlapp")
    except SystemExit as request:
        if "tensorflow" not in sys.modules or not isinstance(request.code, int):
            raise
        atexit._run_exitfuncs()
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(request.code)
