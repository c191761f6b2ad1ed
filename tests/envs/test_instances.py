"""Simulators that are shared, licensed, flaky or careless with their randomness."""

import copy
import subprocess
import sys
from operator import attrgetter

import numpy as np
import pytest
from gymnasium import spaces

import rlapp
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.exclusive import hold_exclusively
from rlapp.envs.vector.restarts import Restarts
from rlapp.errors import EnvError, RlappError, UsageError
from tests import toy_envs as toys
from tests.envs.pools import assert_same, collect, instances_of, open_pool, run, toy_builder


def test_instances_that_disturb_each_other_are_refused_with_the_mend():
    with pytest.raises(EnvError, match=r"disturbs another.*exclusive=true"):
        probe(toy_builder(toys.SharedBench))
    assert probe(toy_builder(toys.SharedBench), exclusive=True).repeatable


@pytest.mark.parametrize("toy", [toys.Tape, toys.IgnoresSeed, toys.Legacy])
def test_instances_that_only_keep_their_own_history_are_not(toy):
    assert probe(toy_builder(toy)).description.action_space == spaces.Discrete(4)


def test_a_second_instance_that_fails_gets_the_mend(tmp_path):
    with pytest.raises(RlappError, match=r"(?s)second instance.*exclusive=true"):
        probe(toy_builder(toys.Licensed, env_kwargs={"licence": tmp_path / "seat"}))


def test_exclusive_means_one_environment():
    with instances_of("cartpole", exclusive=True) as (instances, _):
        assert instances.config.num_envs == 1
    for more in ({"num_envs": 4}, {"replicas": 2}):
        with pytest.raises(UsageError, match="exclusive=true allows one instance"):
            rlapp.train("cartpole", settings={"exclusive": True, **more})


def test_another_process_waits_for_an_exclusive_environment(tmp_path):
    script = (
        "from rlapp.envs.vector.exclusive import hold_exclusively\n"
        f"with hold_exclusively('arm', {{'port': {str(tmp_path)!r}}}): print('mine')"
    )
    with hold_exclusively("arm", {"port": str(tmp_path)}):
        other = subprocess.Popen(
            [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        assert b"Waiting" in other.stdout.readline()
        assert other.poll() is None
    assert other.communicate(timeout=60)[0] == b"mine\n"


def test_global_generators_are_seeded_however_the_instances_are_shared_out():
    def results(seed, num_workers):
        np.random.seed(None)
        with open_pool(toy_builder(toys.Legacy), 4, seed=seed, num_workers=num_workers) as pool:
            return np.array([step[0] for step in run(pool, 40)])

    alone = results(0, 0)
    assert_same(results(0, 2), alone)
    assert (results(1, 0) != alone).any()


@pytest.mark.parametrize("in_place", [False, True])
def test_an_action_space_that_changes_is_refused_with_a_pointer_to_masks(in_place):
    def factory():
        env = toys.Cue()
        env.action_space, draw = spaces.Discrete(4), env.draw

        def shrink():
            if env.steps == 3 and in_place:
                env.action_space.n = 3
            elif env.steps == 3:
                env.action_space = spaces.Discrete(3)
            draw()

        env.draw = shrink
        return env

    with pytest.raises(EnvError, match=r"action space changed.*action_mask"):
        probe(EnvBuilder("Toy", factory=factory))


@pytest.mark.parametrize("how", ["raises", "nan"])
def test_a_restart_replaces_only_the_episode_that_failed_wherever_it_runs(how):
    def rollouts(num_workers):
        builder, restarts = toy_builder(toys.Stumbles, env_kwargs={"how": how}), Restarts(100)
        with open_pool(builder, 4, restarts=restarts, num_workers=num_workers, steps=10) as pool:
            made = [copy.deepcopy(collect(pool, lambda _: [np.zeros(4)])) for _ in range(20)]
            return made, restarts.count, pool.snapshot()

    made, count, snapshot = rollouts(0)
    clock = np.zeros(4)
    for rollout in made:
        for t, restarted in enumerate(rollout.restarted):
            clock = np.where(restarted, 0, clock)
            assert_same(rollout.observation["observation"][t, :, 0], clock)
            assert_same(rollout.final_observation["observation"][t, :, 0], clock + 1)
            assert_same(rollout.outcomes["terminated"][t], clock + 1 == toys.HORIZON)
            clock = (clock + 1) % toys.HORIZON
    # A new instance may fail again before it has taken a step.
    assert 5 < sum(rollout.restarted.sum() for rollout in made) <= count
    in_workers = rollouts(2)
    kept = attrgetter("observation", "final_observation", "restarted")
    assert_same(list(map(kept, in_workers[0])), list(map(kept, made)))
    assert_same(in_workers[1:], (count, snapshot))


@pytest.mark.parametrize("how", ["exits", "hangs"])
def test_a_lost_worker_is_restarted_until_no_restart_is_left(how):
    builder, restarts = toy_builder(toys.Stumbles, env_kwargs={"how": how}), Restarts(1)
    with open_pool(builder, 2, restarts=restarts, num_workers=1, timeout=2) as pool:
        taken = []
        with pytest.raises(EnvError, match="A worker of"):
            run(pool, 1000, taken=taken)
        assert restarts.count == 1
        assert len(taken) > 2


def test_a_fault_that_the_seed_decides_is_not_met_again_after_a_restore():
    builder, messages = toy_builder(toys.Stumbles), []
    snapshot = None
    for _ in range(4):
        with open_pool(builder) as pool:
            if snapshot:
                assert sum(pool.restore(snapshot)) >= 1
            with pytest.raises(EnvError) as caught:
                run(pool, 1000)
            snapshot = pool.snapshot()
        messages.append(str(caught.value).splitlines()[0])
    assert len(set(messages)) == 4


def test_a_failure_to_close_is_one_warning(caplog, capfd):
    with open_pool(toy_builder(toys.Fussy)) as pool:
        run(pool, 3)
    assert caplog.text.count("failed to close: OSError: the cable is out") == 1


@pytest.mark.parametrize("num_workers", [0, 2])
def test_the_numbers_in_info_are_gathered(num_workers):
    with open_pool(toy_builder(toys.Meter), num_workers=num_workers) as pool:
        steps = run(pool, 20)
        wrong = 1 - np.array([step[2] for step in steps])
        assert pool.take_info().means() == pytest.approx(
            {
                "info/clock": (2 * 36 + 10) / 20,
                "info_sum/clock": 36,
                "info_last/clock": 8,
                "info/fees.toll": 0.5,
                "info_sum/fees.toll": 4,
                "info_last/fees.toll": 0.5,
                "info/wrong": wrong.mean(),
                "info_sum/wrong": wrong[:16].sum() / 6,
                "info_last/wrong": wrong[[7, 15]].mean(),
            }
        )
        assert pool.take_info().means() == {}
