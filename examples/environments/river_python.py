"""Row across a river whose current may push you back. The other files here hold the same task.

rlapp train river_python.py --steps 20k
"""

from typing import Any

import gymnasium as gym
from gymnasium import spaces


class River(gym.Env):
    observation_space = spaces.Discrete(8)  # How far across.
    action_space = spaces.Discrete(2)  # Back, or on.

    def __init__(self, current: float = 0.2) -> None:
        self.current = current

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        pushed = self.np_random.random() < self.current
        self.place = max(0, self.place + (1 if action == 1 and not pushed else -1))
        across = self.place == 7
        return self.place, 1.0 if across else -0.1, across, False, {"pushed": pushed}


gym.register("River-v0", entry_point=f"{__name__}:River", max_episode_steps=30)
