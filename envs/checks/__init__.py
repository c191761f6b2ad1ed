"""Tries an environment out, before a run and for `rlapp check-env`."""
