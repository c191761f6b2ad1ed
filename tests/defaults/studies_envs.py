"""The source of a small project, which the tests of studies write out and edit."""

ENV = '''
import gymnasium as gym
import numpy as np

import prices


class Stall(gym.Env):
    """Whatever is done, an episode pays `pay` times the price, and succeeds if that is under 5."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = self.pay * prices.PRICE
        return np.zeros(1, np.float32), reward, True, False, {"is_success": reward < 5}
'''

LOTTERY = '''
import json
from pathlib import Path

import gymnasium as gym
import numpy as np


class Lottery(gym.Env):
    """Its luck lasts just as long as the run in `s` does."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        print("A ticket is drawn.")
        saved = (json.loads(path.read_text()) for path in Path("s").rglob("manifest.json"))
        has_ended = any(manifest["progress"]["status"] for manifest in saved)
        return np.zeros(1, np.float32), float(not has_ended), True, False, {}
'''

TINY = """
agent = "ppo"
steps = 64
num_envs = 2
xla = "never"
network.hidden = [4]
ppo = { rollout_steps = 16, minibatches = 1 }
eval = { episodes = 2, every = 32 }
checkpoint.keep = 1
"""


def write_project(folder, price=1):
    if not (folder / "stall.py").exists():
        (folder / "stall.py").write_text(ENV)
    (folder / "prices.py").write_text(f"PRICE = {price}\n")
    (folder / "stall.toml").write_text(f'env = "stall:Stall"{TINY}[tune]\nenv_kwargs.pay = [9]\n')
    (folder / "lake.toml").write_text(f'env = "FrozenLake-v1"{TINY}')
