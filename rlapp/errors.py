"""Errors whose message is meant for the user: the cause, then the mend."""


class RlappError(Exception):
    """A failure that the command line reports without a traceback."""

    exit_status = 1


class UsageError(RlappError):
    """Bad usage, a bad config or a missing path."""

    exit_status = 2


class CheckpointError(RlappError):
    """A checkpoint that is damaged, foreign, too new, or cannot be written."""


class EnvError(RlappError):
    """An environment that raised, died, hung or broke the Gymnasium contract."""
