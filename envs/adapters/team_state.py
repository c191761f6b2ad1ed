"""What a central critic sees of a PettingZoo game: its `state()`, or else all the observations."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlapp.errors import ContractError
from rlapp.spaces.description import EnvDescription, Leaf

MOST_NUMBERS = 4096  # Every row keeps a copy for each step, and dense layers read it.


class TeamState:
    """Make it after a reset. Its `size` is 0 if there is nothing to add, or too much."""

    def __init__(self, env: Any, descriptions: Sequence[EnvDescription]) -> None:
        """`descriptions` has one for each agent."""
        self._env, self._leaves = env, [x.observations.leaves for x in descriptions]
        try:
            self.size = self._own_state().size
        except (NotImplementedError, AttributeError, TypeError, ValueError):
            self.size = 0
        self.is_of_observations = not 0 < self.size <= MOST_NUMBERS
        if self.is_of_observations:
            size = sum(1 + sum(map(_width, leaves)) for leaves in self._leaves)
            self.size = size if size <= MOST_NUMBERS and len(descriptions) > 1 else 0
        self._latest = np.zeros(self.size, np.float32)

    def read(self, observations: Iterable[Sequence[np.ndarray]], present: np.ndarray) -> np.ndarray:
        """`observations` has each agent's leaves. A game that is over may have no state to give."""
        if self.is_of_observations and present.any():
            agents = zip(self._leaves, observations, present, strict=True)
            parts = (there * np.hstack([1, *map(_numbers, x, seen)]) for x, seen, there in agents)
            self._latest = np.hstack(list(parts))
        elif not self.is_of_observations:
            try:
                self._latest = self._checked(self._own_state())
            except Exception:
                if present.any():
                    raise
        return self._latest

    def _own_state(self) -> np.ndarray:
        state = self._env.state()
        if isinstance(state, dict | tuple) and hasattr(self._env, "state_space"):
            state = gym.spaces.flatten(self._env.state_space, state)
        return np.zeros(0) if state is None else np.asarray(state, np.float32).reshape(-1)

    def _checked(self, state: np.ndarray) -> np.ndarray:
        if state.size != self.size or not np.isfinite(state).all():
            raise ContractError(
                f"`state()` must give {self.size} finite numbers, as it did at first. Mend it, or "
                "turn off the agent's `central_critic`."
            )
        return state


def _width(leaf: Leaf) -> int:
    return gym.spaces.flatdim(leaf.space) if _is_category(leaf) else leaf.size


def _numbers(leaf: Leaf, value: np.ndarray) -> Any:
    return gym.spaces.flatten(leaf.space, value) if _is_category(leaf) else np.ravel(value)


def _is_category(leaf: Leaf) -> bool:
    return leaf.observation_dtype == np.int64
