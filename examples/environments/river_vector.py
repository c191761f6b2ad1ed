"""The river as a NumPy vector: one instance steps all of `num_envs`.

rlapp train river_vector.py --steps 20k
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class Rivers(VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space = spaces.Discrete(8)
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs: int, current: float = 0.2, max_episode_steps: int = 30) -> None:
        self.num_envs, self.current, self.limit = num_envs, current, max_episode_steps
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.steps = np.zeros((2, self.num_envs), int)
        return self.place, {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict]:
        restarts = (self.place == 7) | (self.steps == self.limit)  # They ended a step ago.
        pushed = self.np_random.random(self.num_envs) < self.current
        moved = np.maximum(0, self.place + np.where((actions == 1) & ~pushed, 1, -1))
        self.place = np.where(restarts, 0, moved)
        self.steps = np.where(restarts, 0, self.steps + 1)
        across = self.place == 7
        rewards = np.where(across, 1.0, -0.1) * ~restarts
        return self.place, rewards, across, self.steps == self.limit, {"pushed": pushed}
