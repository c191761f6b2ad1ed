"""Kinds of reward and ending."""

import numpy as np

from .cue import HORIZON, Cue


class LargeRewards(Cue):
    best_return = 1000 * HORIZON
    random_return = 1000 * HORIZON / 4

    def score(self, action):
        return 1000 * super().score(action)


class Success(Cue):
    """An episode succeeds if its last action was right."""

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        info = {"is_success": np.bool_(reward)} if terminated else {}
        return observation, reward, terminated, truncated, info


class Endless(Cue):
    """Never ends, and has no time limit."""

    horizon = None
