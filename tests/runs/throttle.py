"""A task whose best policy under a limit is known."""

import gymnasium
import numpy as np
from gymnasium import spaces

THROTTLE = f"{__name__}:Throttle"
STEPS = 8


class Throttle(gymnasium.Env):
    """Opening it by `a` pays `sqrt(a)`, and makes `a * unit` of heat. Weather adds to the pay."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, unit=1.0, levels=0, render_mode=None, **ignored):
        self.unit, self.levels, self.render_mode = unit, levels, render_mode
        self.action_space = spaces.Discrete(levels) if levels else spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.weather = 0, self.np_random.uniform()
        return self._seen(), {}

    def step(self, action):
        opening = float(action / (self.levels - 1) if self.levels else action[0])
        self.steps += 1
        reward = opening**0.5 + 0.1 * self.weather
        info = {"heat": opening * self.unit, "weather": self.weather}
        return self._seen(), reward, False, self.steps == STEPS, info

    def render(self):
        return np.full((16, 16, 3), 20 * self.steps, np.uint8)

    def _seen(self):
        return np.float32([self.steps / STEPS, self.weather])


def quarter(observation):
    return [0.25]


def wide_open(observation):
    return [1.0]
