"""Words for the ways in which an environment breaks the Gymnasium contract."""

import re
import traceback
from typing import Any

import gymnasium
import numpy as np

from rlapp.errors import ContractError, EnvError, UsageError
from rlapp.system.tracebacks import user_traceback

OLD_API = (
    "This is the old `gym` API. Subclass `gymnasium.Env` and use `gymnasium.spaces`; let "
    "`reset(self, *, seed=None, options=None)` return `(observation, info)`, and `step` return "
    "`(observation, reward, terminated, truncated, info)`."
)
EXCLUSIVE = "If only one instance can be open at a time, add `--set exclusive=true`."
_AS_A_GAME = (
    "Wrap it in a `gymnasium.Env`; one with two players who take turns sets "
    '`metadata["players"] = 2`.'
)
_OPENSPIEL = f"It is an OpenSpiel game, which has an interface of its own. {_AS_A_GAME}"
FOREIGN = {  # By the name of the library's module.
    "pyspiel": _OPENSPIEL,
    "open_spiel": _OPENSPIEL,
    "dm_env": "It is a dm_env environment. Wrap it in `shimmy.DmControlCompatibilityV0`.",
    "gym": OLD_API,
}
# What Python says when a wrapper calls, or unpacks the result of, an old `reset` or `step`.
_OLD_API_SYMPTOMS = re.compile(
    r"expected 5, got 4|values to unpack \(expected 2|cannot unpack non-iterable"
    r"|got an unexpected keyword argument 'seed'"
)


class ResetError(EnvError):
    """An episode failed to start. Another one may well."""


class CompileError(EnvError):
    """An environment cannot be traced or compiled. The message names it."""


def explain(error: BaseException) -> str:
    """The cause of `error` for the user: a broken contract, or their own traceback."""
    if isinstance(error, ContractError | CompileError):
        return str(error)
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    raised_by_caller = frame.f_globals.get("__name__", "").startswith(
        ("gymnasium.core", "gymnasium.wrappers", "rlapp.envs", "rlapp.spaces")
    )
    if raised_by_caller and "unexpected keyword argument 'options'" in str(error):
        return (
            "`reset` takes no `options`, which Gymnasium's wrappers pass, and `reset_options` "
            "needs. Write `def reset(self, *, seed=None, options=None)`."
        )
    if raised_by_caller and _OLD_API_SYMPTOMS.search(str(error)):
        return f"`reset` or `step` has the wrong form ({error}). {OLD_API}"
    return f"it raised an exception.\n{user_traceback(error)}"


def briefly(fault: object) -> str:
    """For a warning: a fault's message without the middle of its traceback."""
    first, *rest = str(fault).splitlines()
    return " ".join([first, *rest[-1:]])


def same_instance_twice(name: str) -> UsageError:
    return UsageError(
        f"{name} gave the same environment twice. Make a new one in each call, as in "
        f"`lambda: MyEnv()`. {EXCLUSIVE}"
    )


def not_a_dict(info: object, method: str) -> str:
    found = "None" if info is None else f"a {type(info).__name__}"
    return f"`info` is {found}. Return a dict from `{method}`, such as `{{}}`."


def not_one_reward(reward: Any) -> str:
    weights = ",".join(["1"] * np.size(reward))
    return (
        f"`reward` is {reward!r}, and an agent learns from a single value. To learn from a "
        f"weighted sum, add `--set reward_weights={weights}`, with weights of your own."
    )


def foreign_interface(kind: type) -> str | None:
    """What a class is, if it is no `gymnasium.Env` but of a library that people mistake for it."""
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "shimmy" in libraries and "OpenSpiel" in kind.__name__:
        libraries.add("pyspiel")
    return next((words for library, words in FOREIGN.items() if library in libraries), None)


def require_space(env: object, attribute: str, name: str) -> gymnasium.Space:
    space = getattr(env, attribute, None)
    if not isinstance(space, gymnasium.Space):
        is_old = any(base.__module__.startswith("gym.") for base in type(space).__mro__)
        mend = OLD_API if is_old else "Set it in `__init__`."
        raise EnvError(f"{name} has no `{attribute}` from `gymnasium.spaces`. {mend}")
    return space
