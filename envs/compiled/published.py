"""Tells whether a program changed an environment's class, as by `AcrobotEnv.LINK_MASS_1 = 2`."""

import importlib.util
import sys
from typing import Any

from gymnasium.envs.registration import load_env_creator

from rlapp.system.user_imports import split_name


def is_as_published(entry_point: str) -> bool:
    """Whether the class, its bases and their modules hold what their source files define."""
    kind: Any = load_env_creator(entry_point)
    module, name = split_name(entry_point)
    if not isinstance(kind, type) or (kind.__module__, kind.__name__) != (module, name):
        return False
    package = module.rpartition(".")[0]
    for base in (x for x in kind.__mro__ if x.__module__.startswith(package)):
        loaded = sys.modules[base.__module__]
        spec: Any = loaded.__spec__
        fresh = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(fresh)
        pairs = ((loaded, fresh), (base, getattr(fresh, base.__name__)))
        if any(_definitions(found) != _definitions(published) for found, published in pairs):
            return False
    return True


def _definitions(owner: Any) -> dict[str, Any]:
    """The code of its functions, and its plain values."""
    members = vars(owner).items()
    found = {name: getattr(x, "__code__", x) for name, x in members if not name.startswith("__")}
    found["__init__"] = getattr(vars(owner).get("__init__"), "__code__", None)
    plain = (int, float, str, list, tuple, type(_definitions.__code__))
    return {name: x for name, x in found.items() if isinstance(x, plain)}
