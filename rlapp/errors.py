"""Errors whose message is meant for the user: the cause, then the mend."""

import difflib
from collections.abc import Iterable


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


def did_you_mean(word: str, known: Iterable[str], prefix: str = "", cutoff: float = 0.6) -> str:
    """A sentence that names the nearest of `known`, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f"Did you mean `{prefix}{nearest[0]}`?" if nearest else ""


class ContractError(Exception):
    """What an environment did wrong. The catcher adds which environment, and when."""
