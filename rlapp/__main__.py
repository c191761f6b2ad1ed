"""`python -m rlapp` is the `rlapp` command."""

from rlapp.cli.main import main

main(prog_name="rlapp")
