"""Words for the ways in which a class or a factory fails to make an environment."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rlapp.envs.adapters.foreign import named_parameters
from rlapp.envs.faults import OLD_API, foreign_interface
from rlapp.errors import EnvError, RlappError, UsageError, did_you_mean
from rlapp.system.tracebacks import user_traceback

HOW_TO_RENDER = 'list "rgb_array" in `metadata["render_modes"]`, and return a frame from `render`.'


def why_not_made(
    name: str, creator: Any, error: Exception, kwargs: Mapping[str, Any]
) -> RlappError:
    own = {k: v for k, v in kwargs.items() if k not in ("disable_env_checker", "render_mode")}
    if isinstance(error, RlappError):
        return error
    if isinstance(error, gym.error.DependencyNotInstalled):
        return UsageError(f"{name} needs a package: {error}")
    if isinstance(creator, type) and (foreign := foreign_interface(creator)):
        return EnvError(f"{name} is not a `gymnasium.Env`. {foreign}")
    if re.search(r"Gym is incompatible|must inherit from the gymnasium\.Env", str(error)):
        mend = OLD_API if re.search(r"Gym is incompatible|'gym\.", str(error)) else error
        return EnvError(f"{name} is not a `gymnasium.Env`. {mend}")
    unexpected = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    if unexpected and unexpected[1] in own:
        taken = named_parameters(creator)
        hint = did_you_mean(unexpected[1], taken) or f"It takes: {', '.join(taken) or 'none'}."
        return UsageError(f"{name} takes no keyword argument `{unexpected[1]}`. {hint}")
    lacking = re.search(r"missing \d+ required [\w -]+: ('\w+'(,? (and )?'\w+')*)", str(error))
    names = re.findall(r"'(\w+)'", lacking[1]) if lacking else []
    if names and set(names) <= set(named_parameters(creator)) - set(own):
        flags = " ".join(f"--env-kwarg {each}=VALUE" for each in names)
        return UsageError(f"{name} needs `{'`, `'.join(names)}`. Add {flags}.")
    # A class with no `__init__` does not name the argument.
    takes_none = re.search(r"^\w+\(\) takes no arguments", str(error))
    if takes_none and own:
        return UsageError(f"{name} takes no keyword arguments. Drop `env_kwargs`.")
    if takes_none or (unexpected and unexpected[1] == "render_mode"):
        return UsageError(
            f"{name} cannot render. Let its `__init__` take `render_mode`, " + HOW_TO_RENDER
        )
    modes = getattr(creator, "metadata", {}).get("render_modes")
    if "render_mode" in kwargs and modes and kwargs["render_mode"] not in modes:
        return UsageError(
            f"{name} has no `{kwargs['render_mode']}` mode, only {', '.join(modes)}. "
            f"To film or watch it, {HOW_TO_RENDER}"
        )
    if own:
        return UsageError(f"{name} could not be made with {own}:\n{user_traceback(error)}")
    return EnvError(f"{name} could not be made:\n{user_traceback(error)}")
