"""A game for two players."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Nim(gym.Env):
    """Take one to three of the stones; whoever takes the last wins.

    The first player wins by always leaving a multiple of four.
    """

    metadata: ClassVar = {"players": 2, "render_modes": ["ansi"]}
    action_space = spaces.Discrete(3)

    def __init__(self, stones=10, render_mode=None):
        self.observation_space = spaces.Discrete(stones + 1)
        self.first_stones = stones
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stones = self.first_stones
        return self.stones, {"action_mask": np.arange(3) < self.stones}

    def step(self, action):
        assert 0 <= action < min(3, self.stones), f"{action} is illegal"
        self.stones -= int(action) + 1
        won = self.stones == 0
        return self.stones, float(won), won, False, {"action_mask": np.arange(3) < self.stones}

    def render(self):
        return "o" * self.stones


gym.register("Nim-v0", entry_point=Nim)
