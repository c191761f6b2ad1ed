"""A scripted policy and tiny environments, so that evaluation is tested without TensorFlow."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from rlapp.configs.loader import config_from_dict
from rlapp.envs.checks.probe import opened
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.runs.policy import Policy
from rlapp.spaces.description import MASK

TICTACTOE = "rlapp/TicTacToe-v0"
CONNECT4 = "rlapp/Connect4-v0"


def first_legal(observation):
    return int(np.argmax(observation.get(MASK, 0)))


class FakePolicy(Policy):
    """Greedy, it follows `rule`. Stochastic, it draws a legal action with its episode's seed."""

    def __init__(self, env, rule=first_legal, width=4, **settings):
        factory = env if callable(env) else None
        config = config_from_dict({"env": FACTORY_ENV if factory else env, **settings})
        with opened(EnvBuilder.from_config(config, factory)) as adapter:
            super().__init__(config, adapter.description, 1234, "cpu", factory)
        self.rule = rule
        self.width = width

    def batch(self, stochastic):
        return FakeBatch(self, stochastic)


class FakeBatch:
    def __init__(self, policy, stochastic):
        self.width = policy.width
        self.policy = policy
        self.stochastic = stochastic
        self.generators = {}

    def start(self, index, seed):
        assert 0 <= index < self.width
        self.generators[index] = np.random.default_rng(seed)

    def act(self, observations):
        return {
            index: {"action": np.int64(self.choose(index, observation))}
            for index, observation in observations.items()
        }

    def choose(self, index, observation):
        if not self.stochastic:
            return self.policy.rule(observation)
        legal = observation.get(MASK, np.ones(self.policy.description.mask_size))
        return self.generators[index].choice(np.flatnonzero(legal))


class Corridor(gymnasium.Env):
    """Pays 1 a step for `length` steps; a length of None is drawn at each reset."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def __init__(self, length=None, render_mode=None):
        self.length = length
        self.render_mode = render_mode
        self.closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length or int(self.np_random.integers(1, 9))
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 1.0, self.left == 0, False, {}

    def render(self):
        """Odd-sized, and brighter the more steps are left."""
        return np.full((31, 45, 3), min(20 * self.left, 255), np.uint8)

    def close(self):
        self.closed = True


class Nim(gymnasium.Env):
    """Take 1 to 3 stones; taking the last wins. Leaving a multiple of 4 is perfect play."""

    metadata: ClassVar = {"players": 2}
    observation_space = spaces.Discrete(20)
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, stones=7):
        self.first = stones

    def reset(self, *, seed=None, options=None):
        self.stones = self.first
        return self.stones, {}

    def step(self, action):
        self.stones = max(0, self.stones - int(action))
        return self.stones, float(self.stones == 0), self.stones == 0, False, {}
