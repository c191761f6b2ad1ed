"""Observations that are sets of things."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.toy_envs import teams


class Offers(gym.Env):
    """Four times, take one of a `Sequence` of offers. It pays the offer's first number."""

    def __init__(self, most=5, actions=8, form="tuple"):
        self.most, self.form, offer = most, form, spaces.Box(0, 1, (2,))
        self.offer = spaces.Dict(worth=offer, kind=spaces.Discrete(2)) if form == "dicts" else offer
        offers = spaces.Sequence(self.offer, stack=form != "tuple")
        self.observation_space = spaces.Dict(day=spaces.Discrete(5), offers=offers)
        self.action_space = spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.day = float(self.offers[action, 0]), self.day + 1
        return self.observe(), reward, self.day == 4, False, {}

    def observe(self):
        count = self.np_random.integers(1, self.most + 1)
        self.offers = offers = self.np_random.random((count, 2), np.float32)
        stacked = {"worth": offers, "kind": np.arange(count) % 2}
        forms = {"tuple": tuple(offers), "stack": offers, "dicts": stacked}
        return {"day": self.day, "offers": forms[self.form]}


class Crowd(gym.Env):
    """Four times, say where the middle of a crowd is."""

    action_space = spaces.Box(0, 1, (2,))

    def __init__(self, size=5):
        self.observation_space = spaces.Box(0, 1, (size, 2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.steps = -float(np.abs(action - self.crowd.mean(0)).sum()), self.steps + 1
        return self.observe(), reward, self.steps == 4, False, {}

    def observe(self):
        self.crowd = self.np_random.random(self.observation_space.shape, np.float32)
        return self.crowd


class Market(teams.Rules):
    """A buyer picks one of some stalls, and a porter names the lamp.

    With `closing`, only some stalls are open, as a `Sequence`. `rivals` pay each other.
    """

    def __init__(self, stalls=4, porter=True, closing=False, rivals=False):
        self.count, self.closing, self.rivals = stalls, closing, rivals
        self.shifts = dict.fromkeys(["buyer", "porter"][: 1 + porter], range(4))

    def observation_space(self, agent):
        if agent == "porter":
            return super().observation_space(agent)
        if self.closing:
            return spaces.Dict(stalls=spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True))
        return spaces.Dict(stalls=spaces.Box(0, 1, (self.count, 2)))

    def action_space(self, agent):
        return spaces.Discrete(self.count if agent == "buyer" else 3)

    def next_round(self):
        super().next_round()
        count = self.rng.integers(self.count) + 1 if self.closing else self.count
        self.stalls = self.rng.random((count, 2), np.float32)

    def observe(self, agent):
        return {"stalls": self.stalls} if agent == "buyer" else super().observe(agent)

    def pay(self, actions):
        paid = {
            agent: float(self.stalls[action, 0] if agent == "buyer" else action == self.lamp)
            for agent, action in actions.items()
        }
        return {x: 2 * y - sum(paid.values()) for x, y in paid.items()} if self.rivals else paid


def best_stall(observation, agent):
    return np.argmax(observation["stalls"][:, 0] if agent == "buyer" else observation)


MarketAtOnce, MarketInTurns = teams.playable(Market)
