"""Small tasks whose right scores are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Flat(gym.Env):
    """Five steps that each pay `wage`, whatever is done. Action 1 costs 1."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, wage=1.0, length=5):
        self.wage, self.length = wage, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"cost": float(action)}
        return np.ones(1, np.float32), self.wage, self.time == self.length, False, info


class Rich(Flat):
    def __init__(self, wage=100.0):
        super().__init__(wage)


class Lottery(Flat):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.np_random.normal()), *rest


class Pedals(Flat):
    """Pays for each change of foot, which is not observed. A coin earns 9.5, and one foot 0."""

    def __init__(self):
        super().__init__(length=20)

    def step(self, action):
        self.wage = float(self.time > 0 and action != self.foot)
        self.foot = action
        return super().step(action)
