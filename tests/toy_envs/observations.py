"""Kinds of observation. All take discrete actions, so that most agents can learn them."""

import numpy as np
from gymnasium import spaces

from .cue import HORIZON, Cue


class OffsetDiscrete(Cue):
    observation_space = action_space = spaces.Discrete(4, start=-2)

    def show(self):
        return self.cue - 2

    solution = show


class GridObservation(Cue):
    observation_space = spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]])

    def show(self):
        return np.array([[self.cue % 2, -1], [5 + self.cue // 2, 1]])


class BitsObservation(Cue):
    observation_space = spaces.MultiBinary((2, 2))

    def show(self):
        return super().show().reshape(2, 2).astype(np.int8)


class NestedObservation(Cue):
    """Half of the cue is in each branch, and the keys are not in sorted order."""

    observation_space = spaces.Dict(
        z=spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,), np.float32)]),
        a=spaces.Dict(high=spaces.Box(0, 1, (1,), np.float32)),
    )

    def show(self):
        noise = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"a": {"high": np.float32([self.cue // 2])}, "z": (self.cue % 2, noise)}


class OneOfObservation(Cue):
    observation_space = spaces.OneOf([spaces.Discrete(2), spaces.Box(1, 2, (1,), np.float32)])

    def show(self):
        return (0, self.cue) if self.cue < 2 else (1, np.float32([self.cue - 1]))


class Float64Observation(Cue):
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def show(self):
        return super().show().astype(np.float64)


class IntegerObservation(Cue):
    observation_space = spaces.Box(-1000, 1000, (4,), np.int32)

    def show(self):
        return (700 * super().show()).astype(np.int32)


class BooleanObservation(Cue):
    observation_space = spaces.Box(0, 1, (4,), np.bool_)

    def show(self):
        return super().show().astype(np.bool_)


class ScalarObservation(Cue):
    observation_space = spaces.Box(0, 1, (), np.float32)
    action_space = spaces.Discrete(2)
    cues = 2
    random_return = HORIZON / 2

    def show(self):
        return np.array(self.cue, np.float32)


class FarObservation(Cue):
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)

    def show(self):
        return super().show() + 10_000


class Image(Cue):
    """The cue is the quarter of the picture that is bright."""

    observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def show(self):
        quarters = super().show().reshape(2, 2, 1)
        return (255 * quarters).astype(np.uint8).repeat(6, 0).repeat(6, 1).repeat(3, 2)


class ReusedArray(Cue):
    """`Cue`, except that every observation is the same array."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.array = np.zeros(4, np.float32)

    def show(self):
        self.array[:] = super().show()
        return self.array


class ManyKeys(Cue):
    """Enough leaves to be packed, with uneven choices among them. Its action has several too."""

    observation_space = spaces.Dict(
        {f"level{index:02}": spaces.Box(0, 9, (1,), np.float32) for index in range(16)}
        | {"dials": spaces.MultiDiscrete([2, 5]), "cue": spaces.Discrete(4)}
    )
    action_space = spaces.Tuple(
        [spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([4, 12]), spaces.Box(0, 5, (1,))]
    )

    def show(self):
        levels = self.np_random.uniform(0, 9, (16, 1)).astype(np.float32)
        shown = {f"level{index:02}": level for index, level in enumerate(levels)}
        return shown | {"dials": self.np_random.integers([2, 5]), "cue": self.cue}

    def score(self, action):
        return float(action[1][0] == self.cue)


class CellsObservation(Cue):
    """As in MiniGrid, bytes number the kinds of things."""

    observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)

    def show(self):
        cells = np.ones((7, 7, 3), np.uint8)
        cells[3, 2, 0] = 2 + self.cue
        return cells


class ConstantObservation(Cue):
    def draw(self):
        self.cue = 2


class NoisyObservation(Cue):
    """No two observations are alike, so a network can learn each step's luck by heart."""

    observation_space = spaces.Box(-np.inf, np.inf, (12,), np.float32)

    def show(self):
        return np.concatenate([super().show(), self.np_random.normal(size=8)], dtype=np.float32)


class TextObservation(Cue):
    """Two of the missions have the same words, in another order."""

    observation_space = spaces.Dict(
        mission=spaces.Text(30, charset="abcdefghijklmnopqrstuvwxyz "), lamp=spaces.Discrete(2)
    )
    missions = ("put key by box", "put box by key", "go to the red door", "go to the blue door")

    def show(self):
        return {"mission": self.missions[self.cue], "lamp": 1}
