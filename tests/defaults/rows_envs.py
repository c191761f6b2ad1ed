"""Vectors, teams and games whose right scores can be worked out by hand."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

COIN = spaces.Discrete(2)


def copy_it(observation):
    return observation


class Tills(gym.vector.VectorEnv):
    """Three steps, each of which pays a row's wage for naming the coin."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space = single_action_space = COIN

    def __init__(self, num_envs, graded=False, coupled=False, flat=False):
        self.num_envs, self.coupled, self.flat = num_envs, coupled, flat
        self.wages = 1.0 + graded * np.arange(num_envs)

    def toss(self):
        self.coins = self.np_random.integers(2, size=self.num_envs)
        return self.coins

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.bonus = 0, (options or {}).get("bonus", 0)
        return self.toss(), {}

    def step(self, actions):
        self.clock = (self.clock + 1) % 4
        self.bonus *= self.clock > 0  # Its own resets know no options.
        right = (actions == self.coins) | self.flat
        paid = (self.wages + self.bonus) * (right.all() if self.coupled else right)
        ended = np.full(self.num_envs, self.clock == 3)
        return self.toss(), paid * (self.clock > 0), ended, ended & False, self.info(ended)

    def info(self, ended):
        return {"is_success": np.bool_(True)} if ended.all() else {}


class FiveTills(Tills):
    def __init__(self, graded, coupled=False):
        super().__init__(5, graded, coupled)


class Receipts(Tills):
    """Only the even rows have a receipt, and they alone report a success."""

    def info(self, ended):
        has = ended & (np.arange(self.num_envs) % 2 == 0)
        return {"episode": {"r": 7.0 * has}, "_episode": has, "is_success": has, "_is_success": has}


class Undeclared(Tills):
    metadata: ClassVar = {}


class Hasty(Undeclared):
    """Starts the next episode within the step that ends one. It may pay only at the end."""

    def __init__(self, num_envs, late):
        super().__init__(num_envs)
        self.late = late

    def step(self, actions):
        self.clock = (self.clock + 1) % 3
        right, ended = 1.0 * (actions == self.coins), np.full(self.num_envs, self.clock == 0)
        self.opening = right if self.clock == 1 else self.opening
        return self.toss(), self.opening * ended if self.late else right, ended, ended & False, {}


class Lottery(gym.Env):
    """Every fifth episode is won, and says so before its end. The others say nothing."""

    observation_space = action_space = COIN

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.won = 0, self.np_random.random() < 0.2
        return 0, {}

    def step(self, action):
        self.clock += 1
        info = {"is_success": True} if self.won and self.clock == 1 else {}
        return 0, 0.0, self.clock == 2, False, info


class Serial(Lottery):
    """Pays the number that its constructor drew."""

    def __init__(self, own=False):
        self.number = float((np.random.default_rng() if own else np.random).uniform())

    def drawn(self):
        return self.number

    def step(self, action):
        return 0, self.number, True, False, {}


class Pair:
    """Two agents, and a coin that both see."""

    metadata: ClassVar = {}
    possible_agents = ("north", "south")

    def __init__(self, rule):
        self.rule = rule

    def observation_space(self, agent):
        return COIN

    action_space = observation_space

    def begin(self, seed, options):
        self.rng, self.wage = np.random.default_rng(seed), (options or {}).get("wage", 1)
        self.agents, self.clock, self.coin = list(self.possible_agents), 0, 0
        self.infos = self.both({})

    def advance(self):
        self.clock, self.coin = self.clock + 1, int(self.rng.integers(2))

    def both(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Table(Pair, pettingzoo.ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        return self.both(self.coin), self.infos

    def step(self, actions):
        north, south = (self.wage * (actions.get(x) == self.coin) for x in self.possible_agents)
        self.advance()
        paid = {
            "own": (north, south),
            "flat": (self.wage, self.wage),
            "zero-sum": (north - south, south - north),
            "shares": ((1 + north - south) / 2, (1 + south - north) / 2),
            "pension": (north, 3 * (self.clock == 8)),
        }[self.rule]
        ended = self.both(self.clock == 8)
        ended["south"] |= self.rule == "pension"
        self.agents = [agent for agent in self.agents if not ended[agent]]
        rewards = dict(zip(self.possible_agents, paid, strict=True))
        return self.both(self.coin), rewards, ended, self.both(False), self.infos


class Turns(Pair, pettingzoo.AECEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        self.agent_selection, self.truncations = "north", self.both(False)

    def observe(self, agent):
        return self.coin

    def step(self, action):
        mover, right = self.agent_selection, self.wage * (action == self.coin)
        self.advance()
        self.agent_selection = other = self.possible_agents[self.clock % 2]
        paid = {"shared": (right, right), "gift": (right, 2 * right), "first": (self.wage, 0)}
        paid["first"] = paid["first"] if self.clock == 1 else (0, 0)
        paid["toll"] = (right - 0.1, -0.1)
        self.rewards = dict(zip((mover, other), paid.get(self.rule, (right, 0)), strict=True))
        self.terminations = self.both(self.clock == 8)
        self.terminations["north"] |= self.rule == "early" and self.clock >= 3
