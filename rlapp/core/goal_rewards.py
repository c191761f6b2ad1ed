"""Asks a Gymnasium environment what other goals would have paid. Needs no TensorFlow."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rlapp.core.spaces import GOAL_KEYS, Layout


def judge_goals(env: gym.Env, *leaves: np.ndarray) -> list[np.ndarray]:
    """From the `[N, ...]` leaves of achieved and then desired goals, float32 `[N]` rewards and
    terminations. The latter are NaN if the environment has no `compute_terminated`."""
    space: Any = env.observation_space
    half = len(leaves) // 2
    goals = [
        _Goals(Layout(space[key], key), side)
        for key, side in zip(GOAL_KEYS, (leaves[:half], leaves[half:]), strict=True)
    ]
    reward = _call(env, "compute_reward", *goals)
    if not np.isfinite(reward).all():
        raise _failure("compute_reward", ValueError("a reward is NaN or infinite"))
    terminated = np.full_like(reward, np.nan)
    if env.has_wrapper_attr("compute_terminated"):
        with contextlib.suppress(NotImplementedError):  # As `GoalEnv`'s own raises.
            terminated = _call(env, "compute_terminated", *goals)
    return [reward, terminated]


class _Goals:
    """`N` goals, nested and typed as the environment declares them."""

    def __init__(self, layout: Layout, leaves: tuple[np.ndarray, ...]) -> None:
        self._layout = layout
        pairs = zip(layout.leaves, leaves, strict=True)
        self._leaves = [array.astype(leaf.space.dtype) for leaf, array in pairs]
        self.count = len(leaves[0])

    def batch(self) -> Any:
        return self._layout.nest([array.copy() for array in self._leaves])

    def rows(self) -> list[Any]:
        return [self._layout.nest(parts) for parts in zip(*self._leaves, strict=True)]


def _call(env: gym.Env, name: str, achieved: _Goals, desired: _Goals) -> np.ndarray:
    method: Callable[..., Any] = env.get_wrapper_attr(name)
    # Many take only one goal: given a batch, they fail or give one value for all of it.
    with contextlib.suppress(Exception):
        values = method(achieved.batch(), desired.batch(), np.full(achieved.count, {}))
        return np.asarray(values, np.float32).reshape(achieved.count)
    try:
        values = [method(*pair, {}) for pair in zip(achieved.rows(), desired.rows(), strict=True)]
        return np.asarray(values, np.float32).reshape(achieved.count)
    except Exception as error:
        raise _failure(name, error) from None


def _failure(name: str, error: Exception) -> Exception:
    error.add_note(
        f"Hindsight replay calls `{name}(achieved_goal, desired_goal, info)` with an empty `info`, "
        "and needs one finite number for each pair of goals. Mend it, or set the agent's "
        "`hindsight=false`."
    )
    return error
