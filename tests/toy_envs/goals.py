"""Environments with goals, as Gymnasium-Robotics has them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BitFlip(gym.Env):
    """Flip one bit a step until all match the goal. Chance alone nearly never gets there."""

    def __init__(self, bits=10):
        self.action_space = spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            {key: spaces.MultiBinary(bits) for key in ("achieved_goal", "desired_goal")}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype="i1")
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        won = bool(self.compute_terminated(self.bits, self.goal, {}))
        late = self.steps == len(self.bits) + 2
        return self.observe(), float(won) - 1, won, late, {"is_success": won}

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)


class Ladder(gym.Env):
    """Climbs a rung a step, whatever is done, toward a goal that it never reaches.

    A position is (the episode's own number, the rung), so it tells which step it came from.
    """

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1e4, (2,)) for key in ("achieved_goal", "desired_goal")}
    )
    batches = []  # noqa: RUF012 - the size of each that any instance was asked about

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.float32([self.np_random.integers(1, 10_000), 0])
        return self.observe(), {}

    def step(self, action):
        self.position[1] += 1
        return self.observe(), 99.0 - self.position[1], False, self.position[1] == 5, {}

    def observe(self):
        return {"achieved_goal": self.position.copy(), "desired_goal": np.float32([0, 99])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        self.batches.append(len(achieved_goal))
        return (desired_goal - achieved_goal)[:, 1]


class LadderOneByOne(Ladder):
    """Its methods take one goal. Given a batch, one raises and the other gives a single value."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(desired_goal[1] - achieved_goal[1]) + info.get("bonus", 0)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.5)
