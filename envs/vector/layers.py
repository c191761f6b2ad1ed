"""Makes an `EnvCall` on one instance, on the layer under its wrappers that has the attribute."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from rlapp.core.env_call import CallError, EnvCall
from rlapp.envs.adapters.shim import PureShim
from rlapp.envs.adapters.single import FAILURES
from rlapp.envs.adapters.wrappers import layers_of
from rlapp.envs.vector.contents import Effect, contents, effect
from rlapp.errors import RlappError, UsageError, did_you_mean
from rlapp.system.tracebacks import user_traceback

_MISSING = object()


class Reply(NamedTuple):
    result: Any
    effect: Effect = Effect()  # Of a method.


class UnfitCallError(UsageError):
    """An instance has no use for a call, and was not touched."""


def make_call(env: Any, name: str, call: EnvCall, watch: bool = True) -> list[Reply]:
    """One reply, or one for each part of a vector of Gymnasium environments.

    Unless it is to `watch`, which is slow, no effect is seen.
    """
    try:
        return _reach(env, name, call, watch)
    except (UnfitCallError, CallError):
        raise
    except FAILURES as error:
        raise CallError(f"{name} failed in {call}:\n{user_traceback(error)}") from error


def gather(calls: Iterable[Callable[[], list[Reply]]]) -> list[Reply]:
    """Makes every call, though one may fail. It is only unfit if no instance took it."""
    replies, errors = [], list[RlappError]()
    for call in calls:
        try:
            replies += call()
        except RlappError as error:
            errors.append(error)
    if failures := [error for error in errors if not isinstance(error, UnfitCallError)]:
        raise failures[0]
    if errors:
        raise CallError(f"In some instances, {errors[0]}") if replies else errors[0]
    return replies


def _reach(env: Any, name: str, call: EnvCall, watch: bool) -> list[Reply]:
    layers = list(layers_of(env))
    base, watched = layers[-1] if layers else None, layers if watch else []
    # Statically, as PettingZoo's wrappers pass on what is read, and keep what is set.
    holders = (x for x in layers if inspect.getattr_static(x, call.name, _MISSING) is not _MISSING)
    if (holder := next(holders, None)) is not None:
        return [_apply(holder, watched, name, call)]
    if isinstance(base, gym.vector.SyncVectorEnv):
        return gather(partial(make_call, part, name, call, watch) for part in base.envs)
    if isinstance(base, gym.vector.AsyncVectorEnv):
        # Asked first, as an exception ends one of its processes.
        if all(base.call("has_wrapper_attr", call.name)):
            return _apply_in_processes(base, call)
    elif base is not None and hasattr(base, call.name):  # From a `__getattr__`.
        return [_apply(base, watched, name, call)]
    raise UnfitCallError(f"{name} has no attribute `{call.name}`. {_hint(env, layers, call)}")


def _apply(holder: Any, layers: Sequence[Any], name: str, call: EnvCall) -> Reply:
    args, kwargs = call.arguments()
    if call.assigns:
        if inspect.isfunction(inspect.getattr_static(type(holder), call.name, None)):
            raise UnfitCallError(f"`{call.name}` is a method of {name}. Use `run.call_env`.")
        setattr(holder, call.name, args[0])
        return Reply(None)
    found = getattr(holder, call.name)
    if not callable(found):
        if args or kwargs:
            raise UnfitCallError(f"`{call.name}` of {name} is no method. Use `run.set_env_attr`.")
        return Reply(found)
    before, given = contents(layers), [*args, *kwargs.values()]
    result = found(*args, **kwargs)
    return Reply(result, effect(before, contents(layers), given))


def _apply_in_processes(vector: gym.vector.AsyncVectorEnv, call: EnvCall) -> list[Reply]:
    """Its parts cannot be looked into, so a method that takes and returns nothing adds up."""
    args, kwargs = call.arguments()
    if call.assigns:
        vector.set_attr(call.name, args * vector.num_envs)
        return [Reply(None)] * vector.num_envs
    results = vector.call(call.name, *args, **kwargs)
    adds_up = not (args or kwargs) and any(result is None for result in results)
    return [Reply(result, Effect(int(adds_up), 0, adds_up)) for result in results]


def _hint(env: Any, layers: Sequence[Any], call: EnvCall) -> str:
    known = {name for layer in layers for name in dir(layer) if not name.startswith("__")}
    if guess := did_you_mean(call.name, known, cutoff=0.7):
        return guess
    if isinstance(getattr(env, "unwrapped", None), PureShim):
        return "It is compiled, even when it is stepped one by one, so only wrappers can change."
    return "Check the name, or give it a first value in `__init__`."
