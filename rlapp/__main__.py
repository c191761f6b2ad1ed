"""`python -m rlapp` is the `rlapp` command."""

from rlapp.cli.main import run

run()
