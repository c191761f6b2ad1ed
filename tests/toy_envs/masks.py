"""Kinds of action mask."""

import numpy as np
from gymnasium import spaces

from .cue import HORIZON, Cue


class Masked(Cue):
    """The right action is always legal, and so is one other."""

    random_return = HORIZON / 2

    def draw(self):
        super().draw()
        self.legal = np.zeros(self.action_space.n, np.bool_)
        self.legal[[self.cue, (self.cue + self.np_random.integers(1, 4)) % 4]] = True

    def info(self):
        return {"action_mask": self.legal.astype(np.int8)}

    def score(self, action):
        assert self.legal[action], f"{action} is illegal"
        return super().score(action)


class MaskedByMethod(Masked):
    def info(self):
        return {}

    def action_masks(self):
        return self.legal.tolist()


class MaskedGrid(Masked):
    """A `MultiDiscrete` action, with one mask for each element as Gymnasium has it."""

    action_space = spaces.MultiDiscrete([4, 3])

    def draw(self):
        Cue.draw(self)
        self.legal = (np.arange(4) - self.cue) % 4 < 2

    def solution(self):
        return np.array([self.cue, 2 * (self.cue % 2)])

    def info(self):
        return {"action_mask": (self.legal.astype(np.int8), np.int8([1, 0, 1]))}

    def score(self, action):
        assert self.legal[action[0]], f"{action} is illegal"
        assert action[1] != 1, f"{action} is illegal"
        return Cue.score(self, action)


class OneLegalAction(Masked):
    action_space = spaces.Discrete(2000)
    random_return = HORIZON

    def draw(self):
        Cue.draw(self)
        self.legal = np.arange(2000) == self.np_random.integers(2000)

    def solution(self):
        return int(self.legal.argmax())
