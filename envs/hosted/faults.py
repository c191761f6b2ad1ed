"""Words for the ways in which an environment breaks the Gymnasium contract."""

import re
import traceback

from rlapp.system.tracebacks import user_traceback

OLD_API = (
    "This is the old `gym` API. Subclass `gymnasium.Env` and use `gymnasium.spaces`; let "
    "`reset(self, *, seed=None, options=None)` return `(observation, info)`, and `step` return "
    "`(observation, reward, terminated, truncated, info)`."
)
# What Python says when a wrapper calls, or unpacks the result of, an old `reset` or `step`.
_OLD_API_SYMPTOMS = re.compile(
    r"expected 5, got 4|values to unpack \(expected 2|cannot unpack non-iterable"
    r"|got an unexpected keyword argument '(seed|options)'"
)


class ContractError(Exception):
    """What an environment did wrong. The catcher adds which environment, and when."""


def explain(error: BaseException) -> str:
    """The cause of `error` for the user: a broken contract, or their own traceback."""
    if isinstance(error, ContractError):
        return str(error)
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    raised_by_caller = frame.f_globals.get("__name__", "").startswith(
        ("gymnasium.core", "gymnasium.wrappers", "rlapp.envs.hosted")
    )
    if raised_by_caller and _OLD_API_SYMPTOMS.search(str(error)):
        return f"`reset` or `step` has the wrong form ({error}). {OLD_API}"
    return f"it raised an exception.\n{user_traceback(error)}"
