"""Tasks that need a memory."""

import numpy as np
from gymnasium import spaces

from .cue import Cue


class Recall(Cue):
    """The cue is shown at the first step, and only the fourth action is paid."""

    action_space = spaces.Discrete(2)
    cues = 2
    horizon = 4
    best_return = 1
    random_return = 0.5  # Also the best return without a memory.

    def draw(self):
        if self.steps == 0:
            super().draw()

    def show(self):
        first, last = self.steps == 0, self.steps == self.horizon - 1
        return np.float32([first and self.cue == 0, first and self.cue == 1, last, 1])

    def score(self, action):
        return float(self.steps == self.horizon - 1 and action == self.solution())


class MaskedRecall(Recall):
    """Only the two answers are legal at the last step, and only waiting before it."""

    action_space = spaces.Discrete(4)

    def action_masks(self):
        return (np.arange(4) < 2) == (self.steps == self.horizon - 1)

    def solution(self):
        return self.cue if self.steps == self.horizon - 1 else 2

    def score(self, action):
        assert self.action_masks()[action], f"{action} is illegal"
        return super().score(action)
