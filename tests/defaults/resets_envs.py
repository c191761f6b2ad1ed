"""A simulator that sometimes fails to start an episode."""

import os

import gymnasium as gym


class Ignition(gym.Env):
    """Stalls at every seed that `one_in` divides, and that is below `below`. Episodes pay 16.

    With `floods`, an instance that has stalled never starts again.
    """

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, one_in=3, below=2**31, how="raises", floods=False):
        self.one_in, self.below, self.how, self.floods = one_in, below, how, floods
        self.has_stalled = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if (seed % self.one_in == 0 and seed < self.below) or (self.floods and self.has_stalled):
            self.has_stalled = True
            if self.how == "exits":
                os._exit(5)
            raise ConnectionError("the engine stalled")
        self.left = 16
        return 0, {}

    def step(self, action):
        self.left -= 1
        return self.left % 2, 1.0, self.left == 0, False, {}
