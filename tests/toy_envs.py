"""Tiny environments of the kinds that users bring. `tests.toy_envs:Name-v0` is the class `Name`.

Those in `LEARNABLE` and `MEMORY` have a `best_return`, and a `random_return` for uniformly random
legal actions (rounded, where actions are continuous). Each raises on an action that is illegal or
outside its space. Those in `FAULTY` break at step `at` of each instance's life.
"""

import os
import time
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

HORIZON = 8
ONE_HOT = np.eye(4, dtype=np.float32)
FLOAT32_MAX = float(np.finfo(np.float32).max)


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


def nearness(action, target, width):
    distances = np.ravel(action - target).tolist()
    return sum(1 / (1 + (distance / width) ** 2) for distance in distances) / len(distances)


# Kinds of observation. All take discrete actions, so that every agent can learn them.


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


# Kinds of action.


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


# Kinds of reward and ending.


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


# Masks.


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


# Memory.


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


# Two players.


class Nim(gym.Env):
    """Take one to three of the stones; whoever takes the last wins.

    The first player wins by always leaving a multiple of four.
    """

    metadata: ClassVar = {"players": 2, "render_modes": ["ansi"]}
    action_space = spaces.Discrete(3)

    def __init__(self, stones=10, render_mode=None):
        self.observation_space = spaces.Discrete(stones + 1)
        self.first_stones = stones
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stones = self.first_stones
        return self.stones, {"action_mask": np.arange(3) < self.stones}

    def step(self, action):
        assert 0 <= action < min(3, self.stones), f"{action} is illegal"
        self.stones -= int(action) + 1
        won = self.stones == 0
        return self.stones, float(won), won, False, {"action_mask": np.arange(3) < self.stones}

    def render(self):
        return "o" * self.stones


gym.register("Nim-v0", entry_point=Nim)


# Spaces that are refused.


class TextObservation(Cue):
    observation_space = spaces.Dict(note=spaces.Text(5))


class GraphObservation(Cue):
    observation_space = spaces.Graph(spaces.Discrete(2), None)


class SequenceAction(Cue):
    action_space = spaces.Sequence(spaces.Discrete(2))


# Faults.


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


OBSERVATION_KINDS = (
    Cue,
    OffsetDiscrete,
    GridObservation,
    BitsObservation,
    NestedObservation,
    OneOfObservation,
    Float64Observation,
    IntegerObservation,
    BooleanObservation,
    ScalarObservation,
    FarObservation,
    Image,
    ReusedArray,
)
ACTION_KINDS = (
    GridAction,
    BitsAction,
    BooleanAction,
    IntegerAction,
    Aim,
    Float64Action,
    ScalarAction,
    WideIntegerAction,
    LopsidedAction,
    UnboundedAction,
    HalfBoundedAction,
    HugeBoundsAction,
    TupleAction,
    DictAction,
    OneOfAction,
)
MASKED = (Masked, MaskedByMethod, MaskedGrid, OneLegalAction)
LEARNABLE = (*OBSERVATION_KINDS, *ACTION_KINDS, *MASKED, LargeRewards, Success)
MEMORY = (Recall, MaskedRecall)
FAULTY = (
    NanObservation,
    InfiniteReward,
    WrongShape,
    WrongDtype,
    OutOfRange,
    EmptyMask,
    OldStep,
    Raises,
)


def env_id(toy):
    return f"tests.toy_envs:{toy.__name__}-v0"
