"""The task on which most toys build."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

HORIZON = 8
ONE_HOT = np.eye(4, dtype=np.float32)


class Cue(gym.Env):
    """Each step shows a random cue, and pays up to 1 for the action that goes with it."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}  # No `render_fps`, as is common.
    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)
    cues = 4
    horizon = HORIZON
    best_return = HORIZON
    random_return = HORIZON / 4

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.lifetime = 0

    def __init_subclass__(cls):
        gym.register(f"{cls.__name__}-v0", entry_point=cls)

    def show(self):
        return ONE_HOT[self.cue].copy()

    def solution(self):
        """The best action."""
        return self.cue

    def score(self, action):
        right = np.asarray(action == self.solution())
        return np.count_nonzero(right) / right.size

    def info(self):
        return {}

    def draw(self):
        self.cue = int(self.np_random.random() * self.cues)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.draw()
        return self.show(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        if isinstance(self.action_space, spaces.Box):
            assert action.dtype == self.action_space.dtype
            assert np.isfinite(action).all()
        reward = self.score(action)
        self.steps += 1
        self.lifetime += 1
        self.draw()
        return self.show(), reward, self.steps == self.horizon, False, self.info()

    def render(self):
        return np.full((32, 32, 3), 60 * self.cue, np.uint8)


gym.register("Cue-v0", entry_point=Cue)
