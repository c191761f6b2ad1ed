"""A replay that cannot fit is refused, with the size that would."""

import re

import numpy as np
import pytest
from gymnasium import spaces

from rlapp.configs.loader import resolve
from rlapp.errors import UsageError
from rlapp.runs.training import memory
from rlapp.spaces.description import EnvDescription
from rlapp.system import memory_limits

ATARI = EnvDescription(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6))


@pytest.mark.parametrize("replicas", [1, 2])
def test_the_suggested_size_fits_and_twice_that_does_not(monkeypatch, replicas):
    def check(size):
        settings = {"agent": "dqn", "dqn.replay_size": size, "dqn.batch_size": 32, "frame_stack": 4}
        config = resolve("A-v0", overrides=settings | {"replicas": replicas})
        memory.check_memory(config, [(config, ATARI)])

    monkeypatch.setattr(memory, "memory_limit", lambda: 8 * 10**9)
    monkeypatch.setattr(memory, "available_memory", lambda: 8 * 10**9)
    with pytest.raises(UsageError, match=r"the machine has 8 GB") as refusal:
        check(10**6)
    size = int(re.search(r"dqn\.replay_size to (\d+), which would fit", str(refusal.value))[1])
    assert 300_000 < size * replicas < 8e9 / (2 * 84 * 84)  # Frames, and a copy to resume from.
    check(size)
    with pytest.raises(UsageError):
        check(2 * size)


def test_what_other_programs_hold_is_not_available(monkeypatch):
    config = resolve("A-v0", overrides={"agent": "dqn", "dqn.batch_size": 32, "frame_stack": 4})
    monkeypatch.setattr(memory, "memory_limit", lambda: 8 * 10**9)
    monkeypatch.setattr(memory, "available_memory", lambda: 5 * 10**8)  # The frames take 706 MB.
    with pytest.raises(UsageError, match="only 500 MB is available"):
        memory.check_memory(config, [(config, ATARI)])


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/jobs/mine", "", ("memory.max", "memory.current")),
        ("4:memory:/jobs/mine", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes")),
    ],
)
def test_a_parent_cgroup_limits_it_and_its_caches_are_free(
    line, folder, names, tmp_path, monkeypatch
):
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    for name, limit in (("jobs", "5000"), ("jobs/mine", "max")):
        (group := tmp_path / folder / name).mkdir(parents=True)
        (group / names[0]).write_text(limit)
        (group / names[1]).write_text("3000")
        (group / "memory.stat").write_text("anon 2500\ninactive_file 500\n")
    monkeypatch.setattr(memory_limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory_limits, "_OWN_CGROUPS", tmp_path / "own")
    assert (memory_limits.memory_limit(), memory_limits.available_memory()) == (5000, 2500)
