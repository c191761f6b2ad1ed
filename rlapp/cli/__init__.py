"""The `rlapp` command, one module a subcommand."""
