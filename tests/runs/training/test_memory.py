"""A replay that cannot fit is refused, with the size that would."""

import re

import numpy as np
import pytest
from gymnasium import spaces

from rlapp.configs.loader import resolve
from rlapp.core.spaces import EnvDescription
from rlapp.errors import UsageError
from rlapp.runs.training import memory

ATARI = EnvDescription(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6))


@pytest.mark.parametrize("replicas", [1, 2])
def test_the_suggested_size_fits_and_twice_that_does_not(monkeypatch, replicas):
    def check(size):
        settings = {"agent": "dqn", "dqn.replay_size": size, "dqn.batch_size": 32, "frame_stack": 4}
        memory.check_memory(resolve("A-v0", overrides=settings | {"replicas": replicas}), ATARI)

    monkeypatch.setattr(memory, "memory_limit", lambda: 8 * 10**9)
    with pytest.raises(UsageError, match=r"the machine has 8 GB") as refusal:
        check(10**6)
    size = int(re.search(r"dqn\.replay_size to (\d+), which would fit", str(refusal.value))[1])
    assert 300_000 < size * replicas < 8e9 / (2 * 84 * 84)  # Frames, and a copy to resume from.
    check(size)
    with pytest.raises(UsageError):
        check(2 * size)
