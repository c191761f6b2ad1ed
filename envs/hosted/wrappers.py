"""Wrappers that a recipe adds by itself, to make an environment one that can be learned."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlapp.core.spaces import Layout
from rlapp.envs.hosted.faults import ContractError
from rlapp.errors import UsageError


class WeightedReward(gym.RewardWrapper):
    def __init__(self, env: gym.Env, weights: Sequence[float]) -> None:
        super().__init__(env)
        self._weights = np.array(weights)

    def reward(self, reward: Any) -> float:
        if np.size(reward) != len(self._weights):
            raise ContractError(
                f"`reward` has {np.size(reward)} values, and reward_weights has "
                f"{len(self._weights)}. Give one weight for each."
            )
        return float(np.ravel(reward) @ self._weights)


class FixedSizeKeys(gym.Wrapper):
    """Declares only the keys of a Dict observation that have a fixed size. No other is read."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.left_out = list(_unusable_keys(env.observation_space, "observation"))
        self.observation_space = usable_part(env.observation_space)


def with_fixed_size_keys(env: gym.Env) -> gym.Env:
    """If no key is usable, it stays as it is, to be refused by name."""
    space = env.observation_space
    return env if _is_usable(space) or usable_part(space) is None else FixedSizeKeys(env)


def _is_usable(space: gym.Space) -> bool:
    try:
        Layout(space, "observation")
    except UsageError:
        return False
    return True


def usable_part(space: gym.Space) -> Any:
    if not isinstance(space, spaces.Dict):
        return space if _is_usable(space) else None
    parts = ((key, usable_part(child)) for key, child in space.items())
    kept = [(key, part) for key, part in parts if part is not None]
    return spaces.Dict(kept) if kept else None


def _unusable_keys(space: gym.Space, name: str) -> Iterator[str]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _unusable_keys(child, f"{name}.{key}")
    elif not _is_usable(space):
        yield f"`{name}` (a {type(space).__name__})"
