"""Finds the adapter for an environment that is no plain `gymnasium.Env`.

An adapter is a module with `shim_of(env, options)`, and is imported only when it is needed. It may
have `build(creator, kwargs, options, num_envs)`, which returns both arguments of `shim_of`, and
`find(name)`, which returns the creator and the arguments for an id in its namespace.
"""

import importlib
import inspect
import weakref
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import gymnasium as gym

from rlapp.envs.adapters.shim import ShimOptions
from rlapp.errors import UsageError
from rlapp.system.extras import missing_extra

VECTOR, PARALLEL, IN_TURNS = "adapters.vector", "adapters.parallel", "adapters.aec"
_GYMNAX = "adapters.jax.gymnax_env"
# By the package and the name of a base class.
_ADAPTERS = {
    ("rlapp", "CompiledEnv"): "compiled.shim",
    ("gymnasium", "FuncEnv"): "adapters.jax.func_env",
    ("gymnasium", "FunctionalJaxEnv"): "adapters.jax.func_env",
    ("pgx", "Env"): "adapters.jax.pgx_env",
    ("gymnax", "Environment"): _GYMNAX,
    ("gymnasium", "VectorEnv"): VECTOR,
    ("pettingzoo", "ParallelEnv"): PARALLEL,
    ("pettingzoo", "AECEnv"): IN_TURNS,
}
NAMESPACES = {
    "pgx": "adapters.jax.pgx_env",
    "gymnax": _GYMNAX,
    "pettingzoo": PARALLEL,
}
_shared: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


def adapter_for(kind: Any) -> str | None:
    bases = kind.__mro__ if isinstance(kind, type) else ()
    keys = ((base.__module__.partition(".")[0], base.__name__) for base in bases)
    return next((_ADAPTERS[key] for key in keys if key in _ADAPTERS), None)


def load_adapter(adapter: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(f"rlapp.envs.{adapter}")
    except ModuleNotFoundError as error:
        raise UsageError(missing_extra(name, error) or str(error)) from None


def build(
    adapter: str | None,
    creator: Callable[..., Any],
    kwargs: Mapping[str, Any],
    options: ShimOptions,
    num_envs: int,
) -> tuple[Any, ShimOptions]:
    """Calls `creator`, as its kind wants to be called."""
    module = load_adapter(adapter, options.name) if adapter else None
    if module and hasattr(module, "build"):
        return module.build(creator, dict(kwargs), options, num_envs)
    return creator(**kwargs), options


def with_render_mode(
    creator: Callable[..., Any], kwargs: dict[str, Any], options: ShimOptions, num_envs: int
) -> tuple[Any, ShimOptions]:
    """A `build` for creators that may take `render_mode` among any keywords."""
    if options.render_mode and accepts(creator, "render_mode"):
        kwargs["render_mode"] = options.render_mode
    return creator(**kwargs), options


def as_gymnasium(env: Any, options: ShimOptions) -> Any:
    """A shim of `env`. What is of no known kind is returned as it is."""
    # `gymnax.make` returns an environment and its parameters.
    made = env[0] if isinstance(env, tuple) and env else env
    adapter = adapter_for(type(made)) or (_GYMNAX if gymnax_inside(made) else None)
    shim: gym.Env = load_adapter(adapter, options.name).shim_of(env, options) if adapter else env
    return shim


def gymnax_inside(wrapper: Any, depth: int = 16) -> list[str]:
    """The attributes that lead from a wrapper to a gymnax environment. Wrappers share no class."""
    is_known = isinstance(wrapper, gym.Env) or adapter_for(type(wrapper))
    if depth and not is_known and hasattr(wrapper, "step"):
        for name, inner in getattr(wrapper, "__dict__", {}).items():
            if adapter_for(type(inner)) == _GYMNAX:
                return [name]
            if rest := gymnax_inside(inner, depth - 1):
                return [name, *rest]
    return []


def sharing(creator: Any, kwargs: Mapping[str, Any]) -> Callable[[Callable[[], Any]], Any]:
    """For `ShimOptions.shared`: shims are alike if the very same objects made them."""
    named = {name: value for name, value in kwargs.items() if name != "render_mode"}
    key = (id(creator), *((name, id(value)) for name, value in named.items()))

    def shared(make: Callable[[], Any]) -> Any:
        if (found := _shared.get(key)) is None:
            found = _shared[key] = make()
            found.made_of = (creator, named)  # So that their ids are not used again.
        return found

    return shared


def named_parameters(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def accepts(function: Any, keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True
