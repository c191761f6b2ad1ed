import os
import signal
import subprocess
import sys
import textwrap
import threading

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import EnvError, UsageError
from tests import toy_envs as toys
from tests.envs.pools import assert_same, instances_of, open_pool, run, toy_builder


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def nested_masked_pictures():
    """Far more bytes a step than a socket holds, and episodes that end at different times."""
    picture = spaces.Box(0, 255, (1200, 1000, 3), np.uint8)
    env = gym.wrappers.TransformObservation(
        toys.MaskedGrid(),
        lambda cue: {"cue": cue, "picture": np.full(picture.shape, cue.argmax(), np.uint8)},
        spaces.Dict(picture=picture, cue=toys.Cue.observation_space),
    )
    step = env.step

    def step_or_truncate(action):
        observation, reward, terminated, _, info = step(action)
        return observation, reward, terminated, reward == 1, info

    env.step = step_or_truncate
    return env


def test_results_and_snapshots_do_not_depend_on_the_workers():
    builder = EnvBuilder("LunarLander-v3", {"continuous": True})
    with (
        open_pool(builder, 5, num_workers=2) as workers,
        open_pool(builder, 5, num_workers="auto") as shared,
        open_pool(builder, 5) as alone,
    ):
        assert (
            workers.actors.num_workers,
            shared.actors.num_workers,
            alone.actors.num_workers,
        ) == (2, 1, 0)
        expected = run(alone, 150)
        assert_same(run(workers, 150), expected)
        assert sum(shared.restore(workers.snapshot())) == 0
        assert sum(workers.restore(alone.snapshot())) == 0
        expected = run(alone, 100)
        assert_same(run(shared, 100), expected)
        assert_same(run(workers, 100), expected)


def test_large_nested_observations_and_masks_cross_intact():
    builder = EnvBuilder("Pictures", factory=nested_masked_pictures)
    with open_pool(builder, 2, num_workers=1) as workers, open_pool(builder, 2) as alone:
        steps = run(workers, 6)
        for step, expected in zip(steps, run(alone, 6), strict=True):
            assert [array.tobytes() for array in step] == [array.tobytes() for array in expected]
    assert {bool(step[-2].any()) for step in steps} == {True, False}


@pytest.mark.parametrize(
    ("toy", "message"),
    [
        (toys.Raises, r'(?s)Raises-v0 failed at step 5 .*faults.py", line .*is on fire'),
        (toys.Dies, "Dies-v0 died with exit status 3"),
        (toys.Hangs, "Hangs-v0 hung: it gave no answer in 2 seconds.*env_timeout"),
    ],
)
def test_a_failed_worker_is_reported_and_the_run_can_be_saved(toy, message):
    timeout = 2 if toy is toys.Hangs else 60
    builder = toy_builder(toy, env_kwargs={"at": 8 * 20 + 5})  # After any quick check.
    with open_pool(builder, num_workers=1, timeout=timeout, steps=50) as pool:
        run(pool, 150)
        with pytest.raises(EnvError, match=message):
            run(pool, 1)
        snapshot = pool.snapshot()
    with open_pool(toy_builder(toys.Cue)) as sound:
        assert sound.restore(snapshot).all()
        assert min(sound.snapshot()["episodes"]) > 20  # Past the one that failed.


def test_a_pool_can_be_restored_after_a_fault():
    builder = toy_builder(toys.Raises, env_kwargs={"at": 21})
    with open_pool(builder, 2, num_workers="auto") as pool:
        run(pool, 20)
        with pytest.raises(EnvError):
            run(pool, 1)
        snapshot = pool.snapshot()
        with open_pool(toy_builder(toys.Cue), 2) as sound:
            assert_same(pool.restore(snapshot), sound.restore(snapshot))
            assert_same(run(pool, 20), run(sound, 20))


def test_a_worker_outlasts_signals_for_the_job_but_a_kill_is_reported():
    before = set(psutil.Process().children())
    with open_pool(toy_builder(toys.Cue), num_workers=1) as pool:
        run(pool, 1)
        (worker,) = set(psutil.Process().children()) - before
        worker.send_signal(signal.SIGINT)
        worker.send_signal(signal.SIGTERM)
        run(pool, 5)
        worker.kill()
        with pytest.raises(EnvError, match=r"exit status -9 \(signal 9"):
            run(pool, 1)


def test_a_mistake_found_in_a_worker_is_a_usage_error_and_nothing_else(capfd):
    with (
        instances_of("CartPol-v1", num_workers=1) as (instances, builder),
        pytest.raises(UsageError, match="Did you mean `CartPole-v1`"),
    ):
        instances.check(builder)
    assert capfd.readouterr() == ("", "")


def test_describing_in_a_worker_makes_nothing_here():
    here = os.getpid()

    def factory():
        assert os.getpid() != here
        return toys.Nim(stones=6)

    with instances_of(factory, num_workers=1) as (instances, builder):
        description = instances.check(builder).description
    assert (description.observation_space.n, description.masked, description.players) == (
        7,
        True,
        2,
    )


@pytest.mark.parametrize("obstacle", ["cannot be pickled", "fails in a worker"])
def test_auto_stays_in_this_process_if_it_must(obstacle, caplog):
    token, here = threading.Lock() if obstacle == "cannot be pickled" else True, os.getpid()

    def factory():
        assert token
        assert os.getpid() == here
        return toys.Cue()

    caplog.set_level("INFO", "rlapp")
    builder = EnvBuilder("Toy", factory=factory)
    with open_pool(builder, num_workers="auto") as pool, open_pool(toy_builder(toys.Cue)) as alone:
        assert_same(run(pool, 10), run(alone, 10))
        assert pool.actors.num_workers == 0
    assert "in this process" in caplog.text
    if obstacle == "cannot be pickled":
        with pytest.raises(UsageError, match=r"cannot be sent to a worker.*num_workers=0"):
            open_pool(builder, num_workers=1)


ENV = """
import ctypes, os, subprocess, sys
import gymnasium as gym
import numpy as np

class Mine(gym.Env):
    observation_space = gym.spaces.Discrete(2**30)
    action_space = gym.spaces.Discrete(2)
    hangs = False

    def reset(self, *, seed=None, options=None):
        print("noise")
        assert "tensorflow" not in sys.modules
        return os.getpid(), {}

    def step(self, action):
        if self.hangs:
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            print("hanging")
            ctypes.PyDLL(None).sleep(60)  # Holds the GIL, as native code may.
        return os.getpid(), 0.0, False, False, {}
"""
POOL = """
import logging, os, sys
import numpy as np
from rlapp.configs.loader import config_from_dict
from rlapp.envs.vector.instances import Instances
from rlapp.envs.make.builder import EnvBuilder
from rlapp.core.environment import PolicyForActors, collect_side_by_side

logging.basicConfig(level="INFO")
instances = Instances()
instances.follow(config_from_dict({"env": "any", "num_envs": 1, "num_workers": 1}))
def start(builder):
    return instances.open_pool(builder, stream=0, cores=1)
def seen_in(pool):
    pool.use_policy(PolicyForActors(lambda seen: [np.zeros(1, int)]))
    return collect_side_by_side([pool])[0].observation['observation']
"""


def start_script(folder, *parts):
    (folder / "script.py").write_text("".join(map(textwrap.dedent, parts)))
    return subprocess.Popen(
        [sys.executable, "-P", "script.py"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_script_needs_no_main_guard_and_its_stdout_stays_clean(tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs" / "mine.py").write_text(ENV)
    (tmp_path / "envs" / "__init__.py").write_text(
        "import gymnasium\ngymnasium.register('Folder-v0', entry_point='envs.mine:Mine')"
    )
    body = """
        gym.register("ByClass-v0", entry_point=Mine)
        gym.register("ByName-v0", entry_point="__main__:Mine")
        def same(env):
            return env
        pools = [
            start(EnvBuilder("ByClass-v0", wrappers=(("__main__:same", {}),))),
            start(EnvBuilder("factory", factory=lambda: gym.make("ByName-v0"))),
            start(EnvBuilder("envs:Folder-v0")),
        ]
        pids = {int(seen_in(pool)[0, 0]) for pool in pools}
        print(len(pids - {os.getpid()}), "envs" in sys.modules)
    """
    with start_script(tmp_path, ENV, POOL, body) as script:
        out, err = script.communicate()
    assert (script.returncode, out) == (0, "3 False\n"), err
    assert err.count(f"Imported `envs` from {tmp_path.resolve() / 'envs'}") == 1
    assert "noise" in err


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the worker needs the GIL to notice.")
def test_a_hung_worker_and_its_children_die_with_a_killed_parent(tmp_path):
    body = """
        class Later(Mine):
            def reset(self, *, seed=None, options=None):
                self.hangs = seed > 100  # Not in the quick check.
                return 0, {}
        seen_in(start(EnvBuilder("factory", factory=Later)))
    """
    with start_script(tmp_path, ENV, POOL, body) as script:
        assert script.stderr.readline() == "hanging\n"
        script.kill()
        # Both hold the other end of this pipe, and would for a minute if they lived on.
        assert script.communicate(timeout=30) == ("", "")
