"""Kinds of action."""

import numpy as np
from gymnasium import spaces

from .cue import HORIZON, Cue

FLOAT32_MAX = float(np.finfo(np.float32).max)


def nearness(action, target, width):
    distances = np.ravel(action - target).tolist()
    return sum(1 / (1 + (distance / width) ** 2) for distance in distances) / len(distances)


class GridAction(Cue):
    action_space = spaces.MultiDiscrete([[2, 4], [4, 2]], start=[[0, -2], [5, 0]])
    random_return = HORIZON * 3 / 8

    def solution(self):
        return np.array([[self.cue % 2, self.cue - 2], [8 - self.cue, self.cue // 2]])


class BitsAction(Cue):
    action_space = spaces.MultiBinary((2, 2))
    random_return = HORIZON / 2

    def solution(self):
        low, high = self.cue % 2, self.cue // 2
        return np.int8([[low, high], [1 - high, 1 - low]])


class BooleanAction(BitsAction):
    action_space = spaces.Box(0, 1, (2, 2), np.bool_)

    def solution(self):
        return super().solution().astype(np.bool_)


class IntegerAction(Cue):
    action_space = spaces.Box(-1, 2, (1,), np.int16)

    def solution(self):
        return np.int16([self.cue - 1])


class Aim(Cue):
    """Each of two cues has a target, and the reward falls smoothly with the distance from it."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)
    cues = 2
    targets = (-0.5, 0.5)
    width = 0.4
    random_return = 3.5

    def solution(self):
        return np.full(self.action_space.shape, self.targets[self.cue], self.action_space.dtype)

    def score(self, action):
        return nearness(action, self.solution(), self.width)


class Float64Action(Aim):
    action_space = spaces.Box(-0.1, 0.1, (2,), np.float64)  # 0.1 rounds up in float32.
    targets = (-0.05, 0.05)
    width = 0.04


class ScalarAction(Aim):
    action_space = spaces.Box(-1, 1, (), np.float32)


class WideIntegerAction(Aim):
    action_space = spaces.Box(0, 1000, (1,), np.int32)
    targets = (250, 750)
    width = 200


class LopsidedAction(Aim):
    action_space = spaces.Box(10, 50, (1,), np.float32)
    targets = (20, 40)
    width = 8


class UnboundedAction(Aim):
    action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)


class HalfBoundedAction(Aim):
    action_space = spaces.Box(0, np.inf, (1,), np.float32)
    targets = (0.25, 1.25)
    random_return = 3.9


class HugeBoundsAction(Aim):
    action_space = spaces.Box(-FLOAT32_MAX, FLOAT32_MAX, (1,), np.float32)


class TupleAction(Aim):
    action_space = spaces.Tuple([spaces.Discrete(2, start=1), Aim.action_space])
    random_return = 3.8

    def solution(self):
        return self.cue + 1, np.float32([self.targets[self.cue]])

    def score(self, action):
        choice, aim = TupleAction.solution(self)
        return (float(action[0] == choice) + nearness(action[1], aim, self.width)) / 2


class DictAction(TupleAction):
    action_space = spaces.Dict(pick=spaces.Discrete(2, start=1), aim=Aim.action_space)

    def solution(self):
        return dict(zip(("pick", "aim"), super().solution(), strict=True))

    def score(self, action):
        return super().score((action["pick"], action["aim"]))


class OneOfAction(Cue):
    action_space = spaces.OneOf([spaces.Discrete(2), spaces.Discrete(2, start=5)])

    def solution(self):
        return self.cue // 2, self.cue % 2 + 5 * (self.cue // 2)

    def score(self, action):
        return float(tuple(action) == self.solution())
