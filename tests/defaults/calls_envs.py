"""An environment that a callback builds on, in each of the ways that a method can."""

import gymnasium as gym
import numpy as np


class Yard(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    x = rent = 0

    def __init__(self):
        self.walls, self.posts, self.tiles = [], set(), np.zeros(4000, int)
        self.gap, self.gap_calls = 0.0, iter(range(10**9))
        self.hidden = bytearray()  # As the state of a native simulator, rlapp cannot see it.
        self.fails_once = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return 0, {}

    def step(self, action):
        if self.fails_once and FAULTS:
            raise FAULTS.pop()
        self.left -= 1
        return 0, float(len(self.walls)), self.left == 0, False, {}

    def add_wall(self, n):
        self.walls.append(n)

    def add_post(self):
        self.posts.add(self.x)

    def lay_tile(self, n):
        self.tiles[n] = 1

    def raise_rent(self, n):
        self.rent += n

    def dig(self, n):
        self.hidden.append(n)

    def set_gap(self, level):
        self.gap = level / 4
        next(self.gap_calls)

    def survey(self):
        return self.walls[:], set(self.posts), self.tiles.sum(), self.rent, list(self.hidden)


FAULTS = []
