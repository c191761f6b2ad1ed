"""Frame stacking for any nested space.

Gymnasium's own wrapper keeps references to past observations, so with an environment that reuses
its array every frame of the stack would be the latest.
"""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlapp.spaces.description import Layout
from rlapp.spaces.observations import as_leaf_array, split
from rlapp.spaces.sequences import Padded
from rlapp.spaces.words import Words


class FrameStack(gym.Wrapper):
    """Gives each array of the observation a first axis of the latest `depth` frames, oldest first.

    A new episode repeats its first frame. A `OneOf` becomes a `Tuple` of `depth` of them.
    Of a text or a `Sequence`, only the latest is kept.
    """

    def __init__(self, env: gym.Env, depth: int) -> None:
        super().__init__(env)
        self._frame = Layout(env.observation_space, "observation")
        self._depth = depth
        self._frames: list[Any] = []
        self.observation_space = stacked_space(self._frame.space, depth)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._frames = [self._copy(observation)] * self._depth
        return _stack(self._frame.space, self._frames), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._frames = [*self._frames[1:], self._copy(observation)]
        return _stack(self._frame.space, self._frames), reward, terminated, truncated, info

    def _copy(self, observation: Any) -> Any:
        # Checked here, because stacking would hide the shape that was wrong.
        for leaf, part in zip(self._frame.leaves, split(self._frame, observation), strict=True):
            as_leaf_array(leaf, part)
        return copy.deepcopy(observation)


def stacked_space(space: Any, depth: int) -> spaces.Space:
    def repeat(array: Any) -> np.ndarray:
        return np.stack([array] * depth)

    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, stacked_space(child, depth)) for key, child in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(stacked_space(child, depth) for child in space)
    if isinstance(space, spaces.OneOf):
        return spaces.Tuple([space] * depth)
    if isinstance(space, Words | Padded):
        return space
    if isinstance(space, spaces.Box):
        return spaces.Box(repeat(space.low), repeat(space.high), dtype=space.dtype.type)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary((depth, *space.shape))
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return spaces.MultiDiscrete(repeat(counts), start=repeat(space.start))


def _stack(space: Any, frames: list[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _stack(space[key], [frame[key] for frame in frames]) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(_stack(child, [frame[i] for frame in frames]) for i, child in enumerate(space))
    if isinstance(space, spaces.OneOf):
        return tuple(frames)
    return frames[-1] if isinstance(space, Words | Padded) else np.array(frames, space.dtype)
