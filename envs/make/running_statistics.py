"""Gymnasium's wrappers that normalise by running statistics, which no checkpoint can hold.

Each instance has statistics of its own, and a new one has none. Frozen ones are a fixed function.
"""

import functools
import logging
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium import vector, wrappers
from gymnasium.wrappers.utils import RunningMeanStd

from rlapp.envs.adapters.wrappers import layers_of
from rlapp.envs.make.atari import WRAPPERS

logger = logging.getLogger(__name__)

_OF_REWARDS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
_OF_OBSERVATIONS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
_STATISTICS = {"return_rms": "NormalizeReward", "obs_rms": "NormalizeObservation"}
_CHANGE_REWARDS = (gym.RewardWrapper, vector.VectorRewardWrapper)
_LEAVE_REWARDS = (
    *(gym.ObservationWrapper, gym.ActionWrapper, *WRAPPERS.values()),
    *(vector.VectorObservationWrapper, vector.VectorActionWrapper),
)


def unscale_rewards(env: gym.Env, is_for_scores: bool) -> None:
    """Makes `NormalizeReward` pass rewards on as they are.

    A wrapper outside it, such as one that clips, expects scaled rewards. For a score, that is
    switched off too. For training, both are left on.
    """
    for layer, outer in _running(env):
        if not isinstance(layer, _OF_REWARDS):
            continue
        is_plain = type(layer).step in (kind.step for kind in _OF_REWARDS)
        if is_for_scores or (is_plain and all(map(_leaves_rewards, outer))):
            layer.update_running_mean, layer.epsilon = False, 0.0
            layer.return_rms = RunningMeanStd(shape=())  # Its variance is 1.
            for other in (x for x in outer if isinstance(x, _CHANGE_REWARDS)):
                setattr(other, "reward" if isinstance(other, gym.Env) else "rewards", _as_it_is)


def running_wrappers(env: gym.Env) -> tuple[str, ...]:
    """The names of those that still follow running statistics."""
    names = []
    for layer, _ in _running(env):
        if isinstance(layer, vector.AsyncVectorEnv):
            names += _in_processes(layer)
            continue
        own = type(layer).__name__
        base = "NormalizeReward" if isinstance(layer, _OF_REWARDS) else "NormalizeObservation"
        names.append(f"`{base}`" if own == base else f"`{own}` (a `{base}`)")
    return tuple(dict.fromkeys(names))


def why_not_normalized(env_name: str, names: tuple[str, ...]) -> str:
    return (
        f"{env_name} has the wrapper {' and '.join(names)}, whose running statistics no "
        "checkpoint can hold, so scores and a loaded policy would be wrong. Take it out, with any "
        "wrapper that clips its result: rlapp normalises by itself, and keeps the statistics. Or "
        "give it fixed statistics, and set its `update_running_mean` to False."
    )


@functools.cache
def warn_of_scores(env_name: str, names: tuple[str, ...]) -> None:
    """Once. No new run has such a wrapper, but a stored one may, and its statistics are lost."""
    logger.warning(
        "%s has the wrapper %s, which starts with no statistics, so this score may be wrong. "
        "Train again without it.",
        *(env_name, " and ".join(names)),
    )


def _running(env: Any, outer: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each such wrapper, with the layers outside it. An `AsyncVectorEnv` may hide some."""
    for layer in layers_of(env):
        runs = isinstance(layer, (*_OF_REWARDS, *_OF_OBSERVATIONS)) and layer.update_running_mean
        if runs or isinstance(layer, vector.AsyncVectorEnv):
            yield layer, outer
        elif isinstance(layer, vector.SyncVectorEnv):
            for part in layer.envs:
                yield from _running(part, outer)
        if isinstance(layer, gym.Wrapper | vector.VectorWrapper):
            outer = (*outer, layer)


def _in_processes(env: vector.AsyncVectorEnv) -> list[str]:
    def all_have(name: str) -> bool:
        return all(env.call("has_wrapper_attr", name))

    if not (all_have("update_running_mean") and any(env.get_attr("update_running_mean"))):
        return []
    return [f"`{name}`" for attribute, name in _STATISTICS.items() if all_have(attribute)]


def _leaves_rewards(layer: Any) -> bool:
    if isinstance(layer, _CHANGE_REWARDS):
        return False
    own_step = type(layer).step.__module__.startswith("gymnasium.")
    return own_step or isinstance(layer, _LEAVE_REWARDS)


def _as_it_is(reward: Any) -> Any:
    return reward
