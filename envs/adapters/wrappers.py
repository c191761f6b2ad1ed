"""The wrappers that a builder adds itself, and a way to look through all layers."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlapp.envs.adapters.shim import PureShim
from rlapp.errors import ContractError, UsageError
from rlapp.spaces.description import Layout
from rlapp.spaces.sequences import with_padding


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


def with_padded_sequences(env: gym.Env, most: int, picks: str | None) -> gym.Env:
    """Only its space changes. Whoever reads an observation pads it."""
    if (space := with_padding(env.observation_space, most, picks)) is not env.observation_space:
        env = gym.Wrapper(env)
        env.observation_space = space
    return env


def is_usable(space: gym.Space) -> bool:
    try:
        Layout(space, "observation")
    except UsageError:
        return False
    return True


def usable_part(space: gym.Space) -> Any:
    if not isinstance(space, spaces.Dict):
        return space if is_usable(space) else None
    parts = ((key, usable_part(child)) for key, child in space.items())
    kept = [(key, part) for key, part in parts if part is not None]
    return spaces.Dict(kept) if kept else None


def layers_of(env: Any) -> Iterator[Any]:
    """From the outside in. rlapp's own shims are passed through."""
    while not isinstance(env, PureShim):
        if hasattr(type(env), "adapted_env"):
            env = env.adapted_env
            continue
        yield env
        if (base := getattr(env, "unwrapped", env)) is env:
            return
        env = vars(env).get("env", vars(env).get("aec_env", base))
