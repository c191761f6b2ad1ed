"""Environments whose rollouts take too long to wait for. Each touches `marker` once it is slow."""

import time
from pathlib import Path

from tests.toy_envs import Cue


class Slow(Cue):
    pause = 0.01

    def __init__(self, marker, render_mode=None):
        super().__init__(render_mode)
        self.marker = Path(marker)

    def step(self, action):
        if self.lifetime > 1000:  # Well after the quick check.
            self.marker.touch()
            time.sleep(self.pause)
        return super().step(action)


class Stuck(Slow):
    pause = 3600
