"""Small tasks with known best scores, in units and forms that an agent must not depend on."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dial(gym.Env):
    """Turn a dial to a fifth or to four fifths, as a sensor says. That pays up to `coin`.

    The sensor has no bounds, and lies beside a large reading that means nothing.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def __init__(self, signal=1.0, background=0.0, low=-1.0, high=1.0, coin=1.0):
        self.signal, self.background, self.coin = signal, background, coin
        self.low, self.span = low, high - low
        self.action_space = spaces.Box(low, high, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_on = int(self.np_random.integers(2))
        sensor = self.background + self.signal * self.is_on
        self.seen = np.float32([sensor, 1e4 * self.np_random.random(), 0])
        return self.seen, {}

    def step(self, action):
        miss = abs(self.position(action) - (0.2 + 0.6 * self.is_on))
        return self.seen, self.coin * (1 - miss / 0.3), True, False, {}

    def position(self, action):
        return (float(action[0]) - self.low) / self.span


class Switch(Dial):
    """`Dial` with choices: the even ones turn it low, and the odd ones high."""

    def __init__(self, choices=2, **units):
        super().__init__(**units)
        self.action_space = spaces.Discrete(choices)

    def position(self, action):
        return 0.2 + 0.6 * (action % 2)


class Gauge(gym.Env):
    """Declares that it shows 0 to 1, and shows `shows`."""

    observation_space = spaces.Box(0, 1, (2,), np.float32)

    def __init__(self, shows=1.0, reach=1.0):
        self.seen, self.action_space = np.float32([0, shows]), spaces.Box(-reach, reach, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen, {}

    def step(self, action):
        return self.seen, 0.0, True, False, {}


class Ferry(gym.Env):
    """Walk three stops along a line of five, or pay 5 for the ferry. Each step away costs 1.

    So the best return is -2. `compute_reward` knows no fare, and `step` may pay in other units.
    If it `ends` at the goal, arriving pays 1 and the best return is -1.
    """

    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1, (5,), np.float32) for key in ("achieved_goal", "desired_goal")}
    )

    def __init__(self, rate=1.0, ends=False):
        self.rate, self.ends, self.prize = rate, ends, 1 + ends

    def compute_reward(self, achieved_goal, desired_goal, info):
        return ((achieved_goal * desired_goal).sum(-1) * self.prize - 1) / self.rate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.stop = 0, int(self.np_random.choice([0, 1, 3, 4]))
        self.goal = self.stop + (3 if self.stop < 2 else -3)
        return self.observe(), {}

    def observe(self):
        achieved, desired = np.eye(5, dtype=np.float32)[[self.stop, self.goal]]
        return {"achieved_goal": achieved, "desired_goal": desired}

    def step(self, action):
        self.time += 1
        move = (0, 1, -1, 3 if self.stop < 2 else -3)[action]
        self.stop = min(max(self.stop + move, 0), 4)
        arrived = self.stop == self.goal
        reward = arrived * self.prize - 1.0 - 5 * (action == 3)
        return self.observe(), reward, self.ends and arrived, self.time == 6, {}
