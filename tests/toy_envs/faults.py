"""Spaces that are refused, and environments that break."""

import os
import time

import numpy as np
from gymnasium import spaces

from .cue import Cue
from .masks import Masked
from .observations import Image, OffsetDiscrete


class SequenceObservation(Cue):
    observation_space = spaces.Dict(note=spaces.Sequence(spaces.Sequence(spaces.Discrete(5))))


class GraphObservation(Cue):
    observation_space = spaces.Graph(spaces.Discrete(2), None)


class SequenceAction(Cue):
    action_space = spaces.Sequence(spaces.Discrete(2))


class Faulty(Cue):
    """By default it breaks after the quick check, and after a few updates."""

    def __init__(self, at=500, render_mode=None):
        super().__init__(render_mode)
        self.at = at

    def step(self, action):
        result = super().step(action)
        return self.spoil(*result) if self.lifetime == self.at else result

    def spoil(self, *result):
        return result


class NanObservation(Faulty):
    def spoil(self, observation, *rest):
        observation[2] = np.nan
        return observation, *rest


class InfiniteReward(Faulty):
    def spoil(self, observation, reward, *rest):
        return observation, np.inf, *rest


class WrongShape(Faulty):
    def spoil(self, observation, *rest):
        return observation[:1], *rest  # NumPy would broadcast it without a word.


class WrongDtype(Faulty, Image):
    def spoil(self, observation, *rest):
        return observation / 256, *rest


class OutOfRange(Faulty, OffsetDiscrete):
    def spoil(self, observation, *rest):
        return 2, *rest


class EmptyMask(Faulty, Masked):
    def spoil(self, observation, reward, *_):
        return observation, reward, False, False, {"action_mask": np.zeros(4, np.int8)}


class OldStep(Faulty):
    def __init__(self, at=1, render_mode=None):
        super().__init__(at, render_mode)

    def spoil(self, observation, reward, terminated, truncated, info):
        return observation, reward, terminated, info


class Raises(Faulty):
    def spoil(self, *result):
        raise RuntimeError("the simulator is on fire")


class Dies(Faulty):
    """Only for workers."""

    def spoil(self, *result):
        os._exit(3)


class Hangs(Faulty):
    """Only for workers."""

    def spoil(self, *result):
        time.sleep(3600)


class IgnoresSeed(Cue):
    def show(self):
        return (super().show() + np.random.default_rng().random(4, np.float32)) / 2
