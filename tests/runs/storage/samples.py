"""Small snapshots, and ways to harm them."""

import resource
import signal
from contextlib import contextmanager

import numpy as np
from gymnasium import spaces

from rlapp.configs.loader import config_from_dict
from rlapp.runs.storage.checkpoints import Snapshot
from rlapp.spaces.description import EnvDescription

CONFIG = config_from_dict({"env": "CartPole-v1"})
DESCRIPTION = EnvDescription(spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2))


def snapshot(steps=1, score=None, fill=None, **changes):
    """Every array holds `fill`, which by default is `steps`."""
    fill = steps if fill is None else fill
    fields = {
        "config": CONFIG,
        "description": DESCRIPTION,
        "progress": {"fill": fill},
        "weights": {"networks/actor/kernel": np.full((2, 3), fill, np.float32)},
        "training": {"replay": np.full(5, fill, np.int64)},
    }
    return Snapshot(steps=steps, score=score, **fields | changes)


def flip_byte(path, position=-1):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@contextmanager
def files_limited_to(size):
    """As a full disk does, the system takes part of a write and then refuses the rest."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
