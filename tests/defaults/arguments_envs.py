"""Environments that pay what they were given, so that a score shows what reached them."""

import random

import gymnasium as gym
import numpy as np


class Wage(gym.Env):
    """Four steps, each of which pays `rate` and `bonus`, whatever is done."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = action_space = gym.spaces.Discrete(2)
    rate, bonus = 1, 0

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return 0, {}

    def step(self, action):
        self.left -= 1
        return self.left % 2, self.rate + self.bonus, self.left == 0, False, {}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class Contract(Wage):
    """Uses up its options, and fails without them."""

    def reset(self, *, seed=None, options=None):
        self.rate, self.bonus = options["terms"].pop("rate"), options.pop("bonus")
        return super().reset(seed=seed)


class TakesNoOptions(Wage):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class Payroll(Wage):
    """Uses up its argument."""

    def __init__(self, terms):
        self.rate = terms["rates"].pop()


def payroll(terms):
    return Payroll(terms)


def tipped(env, tips):
    env.unwrapped.bonus = tips.pop()
    return env


class Keypad(Wage):
    """One of its two keys pays. Which one is settled when it is made, if it is `drawn` somehow."""

    def __init__(self, drawn=None):
        draws = {
            "numpy": lambda: np.random.randint(2),
            "random": lambda: random.randrange(2),
            "generator": lambda: np.random.default_rng().integers(2),
            "own": lambda: self.np_random.integers(2),
            "seeded": lambda: np.random.default_rng(7).integers(2),
        }
        self.key = draws[drawn]() if drawn else 0

    def step(self, action):
        self.rate = int(action == self.key)
        return super().step(action)


class Redrawn(Keypad):
    """Whatever its constructor drew, each episode's seed decides the key."""

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.key = self.np_random.integers(2)
        return first


class Reels(Keypad):
    """Takes the two keys in turn from the first, in every instance."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.key = self.episodes % 2
        return super().reset(seed=seed)


gym.register("Payroll-v0", entry_point=Payroll)
