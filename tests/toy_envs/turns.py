"""One game in which a player may move twice: in Python, for PettingZoo, and compiled.

Take one to three of nine stones, and whoever takes the last wins. Taking two gives another move, so
that is the only move that wins. If turns alternated, it would be taking one.
"""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pettingzoo
import tensorflow as tf
from gymnasium import spaces

import rlapp

STONES = 9


class Again(gym.Env):
    metadata: ClassVar = {"players": 2}
    observation_space = spaces.Discrete(STONES + 1)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stones, self.player = STONES, 0
        return self.stones, self.info()

    def step(self, action):
        assert action < self.stones
        self.stones -= int(action) + 1
        self.player ^= int(action != 1)
        return self.stones, float(not self.stones), not self.stones, False, self.info()

    def info(self):
        return {"action_mask": np.arange(3) < self.stones, "to_play": self.player}


class InTurns(pettingzoo.AECEnv, gym.utils.EzPickle):
    metadata: ClassVar = {}

    def __init__(self, players=2):
        gym.utils.EzPickle.__init__(self, players)
        self.possible_agents, self.game = ["red", "blue", "green"][:players], Again()

    def observation_space(self, agent):
        return spaces.Dict(observation=Again.observation_space, action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return Again.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = self.possible_agents[:], "red"
        self.infos = {agent: {} for agent in self.agents}
        self.game.reset()

    def observe(self, agent):
        return {"observation": self.game.stones, "action_mask": self.game.info()["action_mask"]}

    def step(self, action):
        _, reward, won, _, info = self.game.step(action)
        self.rewards = {x: reward if x == self.agent_selection else -reward for x in self.agents}
        self.terminations, self.truncations = (dict.fromkeys(self.agents, x) for x in (won, False))
        self.agent_selection = self.agents[info["to_play"]]


class Compiled(rlapp.CompiledEnv):
    """The observation does not give the whole state. `again` is the action that keeps the turn."""

    metadata: ClassVar = {"players": 2}
    observation_space, action_space = Again.observation_space, Again.action_space

    def __init__(self, again=1):
        self.again = again

    def reset(self, key, count):
        return {"stones": tf.fill([count], STONES), "player": tf.zeros([count], tf.bool)}

    def step(self, state, action, key):
        stones = state["stones"] - tf.cast(action, tf.int32) - 1
        player = state["player"] ^ (action != self.again)
        after = {"stones": tf.maximum(stones, 0), "player": player}
        return rlapp.Step(after, stones == 0, stones <= 0)

    def observe(self, state):
        return state["stones"]

    def action_mask(self, state):
        return tf.range(3) < state["stones"][:, None]

    def to_play(self, state):
        return state["player"]
