"""Trading on a file of prices. In this folder:

rlapp train trading.toml --run-dir runs/trading
rlapp eval runs/trading --env-kwarg prices=test.csv

The prices are made up, with a pull toward their recent mean that real ones do not have.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LOOKBACK = 8


class Market(gym.Env):
    """Each day, be short, out or long. An episode is `days` days from a random start."""

    def __init__(self, prices: str, days: int = 60, fee: float = 0.001) -> None:
        close = np.genfromtxt(prices, delimiter=",", names=True, encoding="utf-8-sig")["close"]
        self.changes = np.diff(close) / close[:-1]
        self.days, self.fee = days, fee
        self.observation_space = spaces.Dict(
            changes=spaces.Box(-1, np.inf, (LOOKBACK,), np.float64),
            position=spaces.Discrete(3, start=-1),
        )
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.today = int(self.np_random.integers(LOOKBACK, len(self.changes) - self.days))
        self.last_day = self.today + self.days
        self.position, self.wealth, self.peak, self.drawdown = 0, 1.0, 1.0, 0.0
        return self.observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        fees = self.fee * abs(action - self.position)
        gain = action * self.changes[self.today] - fees
        self.position, self.today = action, self.today + 1
        self.wealth *= 1 + gain
        self.peak = max(self.peak, self.wealth)
        self.drawdown = max(self.drawdown, 1 - self.wealth / self.peak)
        info = {"wealth": self.wealth, "drawdown": self.drawdown, "fees": fees}
        return self.observe(), gain, False, self.today == self.last_day, info

    def observe(self) -> dict:
        changes = self.changes[self.today - LOOKBACK : self.today]
        return {"changes": changes, "position": self.position}
