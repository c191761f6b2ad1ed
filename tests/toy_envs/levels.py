"""Environments with a level for a curriculum to change."""

import os
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np


class Levels(gym.Env):
    """Shows the level at its reset, the level now, and a sum that every step's level went into.

    Each step pays the level. `log` names a file that gets a line for each `ring`.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(2)
    level = 1

    def __init__(self, log=None, lengths=(5, 12)):
        self.log, self.lengths = log, lengths
        self.weather, self.anything, self.breaks = {}, None, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(*self.lengths))
        self.first_level, self.total = self.level + 0, 0.0
        return self.show(), {}

    def step(self, action):
        if self.breaks and Path(self.breaks).exists():
            Path(self.breaks).unlink()
            raise RuntimeError("the belt tore")
        self.left -= 1
        self.total += self.level * (action + self.np_random.random()) / 100
        return self.show(), float(self.level), self.left == 0, False, {}

    def show(self):
        return np.float32([self.first_level, self.level, self.total])

    def set_level(self, level, refused_by=None):
        self.level = level
        if self.left == refused_by:
            raise ValueError("too steep")
        return f"level {level}"

    def harder(self):
        self.level += 1

    def tune(self, what, value):
        self.weather[what] = value

    def ring(self, word="ding"):
        with Path(self.log).open("a") as file:
            file.write(f"{word}\n")

    def lock(self):
        return threading.Lock()

    def die_once(self, flag):
        if Path(flag).exists():
            Path(flag).unlink()
            os._exit(3)


class Scaled(gym.Wrapper):
    scale = 1

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward * self.scale, *rest


gym.register("Levels-v0", entry_point=Levels, max_episode_steps=10_000)
