"""An environment for workers, in a file that imports no TensorFlow."""

import os
import signal
from pathlib import Path

from tests import toy_envs as toys


class Presses(toys.Cue):
    """Presses Ctrl-C for the trainer, in the middle of a rollout."""

    def __init__(self, trainer=0, mark=None, render_mode=None):
        super().__init__(render_mode)
        self.trainer, self.mark = trainer, Path(mark)

    def step(self, action):
        if self.lifetime == 200 and not self.mark.exists():
            self.mark.touch()
            os.kill(self.trainer, signal.SIGINT)
        return super().step(action)
