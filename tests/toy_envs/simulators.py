"""Environments with the habits of real simulators and real data."""

import json
import multiprocessing
import os
import random
import threading
import time
from pathlib import Path
from typing import ClassVar

import numpy as np
from filelock import FileLock
from gymnasium import spaces

from .cue import Cue


class Licensed(Cue):
    """One seat, whichever process holds it. Each instance adds a line to the licence file."""

    def __init__(self, licence, bonus=0.0, render_mode=None):
        super().__init__(render_mode)
        self.bonus = bonus
        self.seat = FileLock(f"{licence}.lock", blocking=False)
        self.seat.acquire()
        with Path(licence).open("a") as file:
            file.write("opened\n")

    def score(self, action):
        return super().score(action) + self.bonus

    def close(self):
        self.seat.release()


class SharedBench(Cue):
    """All instances of a process look at the same cue."""

    bench: ClassVar = {}
    cue = property(lambda self: self.bench["cue"], lambda self, cue: self.bench.update(cue=cue))


class Tape(Cue):
    """Each reset moves on to the next of four reels, whatever the seed. Reel k pays k a step."""

    reel = -1

    def reset(self, *, seed=None, options=None):
        self.reel = (self.reel + 1) % 4
        return super().reset(seed=seed)

    def score(self, action):
        return self.reel


class Stumbles(Cue):
    """A share `rate` of the steps fails, as the seed decides. It counts its episode's steps."""

    observation_space = spaces.Box(0, 8, (2,), np.float32)

    def __init__(self, rate=0.02, how="raises", render_mode=None):
        super().__init__(render_mode)
        self.rate, self.how, self.is_broken = rate, how, False

    def show(self):
        return np.float32([self.steps, self.cue])

    def step(self, action):
        assert not self.is_broken, "a broken instance was used again"
        result = super().step(action)
        if self.np_random.random() >= self.rate or self.episode_seed < 100:  # Not in checks.
            return result
        self.is_broken = True
        if self.how == "exits":
            os._exit(7)
        if self.how == "hangs":
            time.sleep(3600)
        if self.how == "raises":
            raise ArithmeticError("the mesh collapsed")
        return result[0] * np.nan, 1e6, *result[2:]

    def reset(self, *, seed=None, options=None):
        self.episode_seed = seed
        return super().reset(seed=seed)


class Legacy(Cue):
    """Draws from the global generators, also as it is made."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.offset = random.randrange(4)

    def draw(self):
        self.cue = (self.offset + np.random.randint(4) + random.randrange(4)) % 4


class Fussy(Cue):
    """Keeps to its thread, prints as C does, ends a forked child, and fails to close."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.thread = threading.get_ident()
        os.write(1, b"solver 3.1, all rights reserved\n")

    def draw(self):
        assert threading.get_ident() == self.thread
        if self.lifetime == 50:
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
            child.start()
            child.terminate()
            child.join(20)
            assert child.exitcode == -15
        super().draw()

    def close(self):
        assert threading.get_ident() == self.thread
        raise OSError("the cable is out")


class MaskInObservation(Cue):
    """Only the right action and the one after it are legal."""

    observation_space = spaces.Dict(
        seen=Cue.observation_space, action_mask=spaces.Box(0, 1, (4,), np.float32)
    )

    def show(self):
        return {"seen": super().show(), "action_mask": np.roll(np.float32([1, 1, 0, 0]), self.cue)}

    def score(self, action):
        assert (action - self.cue) % 4 < 2, "an illegal action"
        return super().score(action)


class Meter(Cue):
    """Reports its steps so far, a fixed toll, and its mistakes, among what is no number."""

    def __init__(self, toll=0.5, log=None, render_mode=None):
        super().__init__(render_mode)
        self.toll, self.wrong = toll, 0
        if log:
            with Path(log).open("a") as file:
                file.write(json.dumps(toll) + "\n")

    def score(self, action):
        self.wrong = int(action != self.cue)
        return super().score(action)

    def info(self):
        if not self.steps:
            return {"clock": 1000.0, "only_at_reset": 1}
        numbers = {"clock": self.steps, "fees": {"toll": np.float32(self.toll)}}
        return numbers | {"wrong": self.wrong, "note": "text", "path": np.zeros(3), "gap": np.nan}
