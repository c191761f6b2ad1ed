"""A `gymnasium.vector.VectorEnv` as a `gymnasium.Env`, to evaluate, film and check it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlapp.envs.adapters.autoreset import random_actions, require_next_step
from rlapp.envs.adapters.batch import BatchShim
from rlapp.envs.adapters.first_episodes import FirstEpisodes
from rlapp.envs.adapters.foreign import accepts
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.envs.adapters.vector_batch import VectorBatch
from rlapp.envs.global_randomness import seed_globals
from rlapp.errors import UsageError


class Steering(NamedTuple):
    actions: list[np.ndarray]  # [rows, ...] for each leaf
    is_round: bool  # Whether to go on until every row has ended an episode.


class OneRow(BatchShim):
    """The episode with a seed is that of row `seed % rows`, in the vector reset with the rest.

    The other rows play at random, unless they are steered.
    """

    batch: VectorBatch

    def __init__(self, env: Any, options: ShimOptions) -> None:
        super().__init__(VectorBatch(env, options.name), options)
        self.time_limit = options.time_limit(None)
        self._row = 0
        self._steering: Steering | None = None

    def check_resets(self) -> bool:
        if not self.batch.declares_mode:
            require_next_step(self.batch)
        return not self.batch.declares_mode

    def steer(self, actions: Steering) -> None:
        self._steering = actions

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seed = self._begin(seed, options)
        self._row = seed % self.rows
        if self._row:
            seed_globals(seed - self._row)  # As its adapter does for the first row.
        self.batch.reset(seed - self._row)
        self.first_episodes = FirstEpisodes(self.rows)
        self.is_new = np.ones(self.rows, bool)  # Whether each row is at the start of an episode.
        return self._seen(self.batch.current, self._row)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, row, steering, self._steering = self.batch, self._row, self._steering, None
        if steering:
            actions = steering.actions
        else:
            actions = (
                random_actions(batch, self.np_random) if self.rows > 1 else batch.blank_actions()
            )
            for array, part in zip(actions, batch.description.actions.flatten(action), strict=True):
                array[row] = part
        batch.step(actions)
        self.is_new = batch.ended | ~batch.active
        if steering and steering.is_round:
            return self._go_on_with_round()
        observation, info = self._seen(batch.final, row)
        outcome = float(batch.reward[row]), bool(batch.terminated[row]), bool(batch.truncated[row])
        info |= self._numbers([row])
        if not batch.ended[row]:
            batch.go_on(0)
        return observation, *outcome, info

    def observation_of(self, row: int) -> Any:
        return self._seen(self.batch.current, row)[0]

    def render(self) -> Any:
        frames = self.batch.env.render()
        is_one = isinstance(frames, np.ndarray) and frames.ndim == 3
        return frames if frames is None or is_one else frames[min(self._row, len(frames) - 1)]

    def _go_on_with_round(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = self.batch
        self.first_episodes.add_step(batch)
        reward, is_over = float(batch.reward.mean(dtype=np.float64)), self.first_episodes.are_over
        if not is_over:
            batch.go_on(0)
        observation, info = self._seen(batch.final if is_over else batch.current, self._row)
        return observation, reward, is_over, False, info


def build(
    creator: Callable[..., Any], kwargs: dict[str, Any], options: ShimOptions, num_envs: int
) -> tuple[Any, ShimOptions]:
    """As `gymnasium.make_vec` calls a `vector_entry_point`."""
    if accepts(creator, "num_envs"):
        kwargs.setdefault("num_envs", num_envs)
    if options.render_mode and accepts(creator, "render_mode"):
        kwargs["render_mode"] = options.render_mode
    if limit := options.time_limit(None):
        if not accepts(creator, "max_episode_steps"):
            raise UsageError(
                f"{options.name} is a vector, which resets its own rows, so only it can keep a "
                "time limit. Let its `__init__` take `max_episode_steps`, or give none."
            )
        kwargs["max_episode_steps"] = limit
    return creator(**kwargs), options


def shim_of(env: Any, options: ShimOptions) -> gym.Env:
    return OneRow(env, options)
