"""Evaluation on data that moves on, on held-out data, and in simulators that fail."""

import time

import gymnasium
import pytest

from rlapp.errors import EnvError
from rlapp.runs.evaluation.evaluate import evaluate
from tests import toy_envs as toys
from tests.runs.evaluation.fakes import FakePolicy

METER = toys.env_id(toys.Meter)
gymnasium.register("MeterHeldOut-v0", entry_point=toys.Meter, kwargs={"toll": 2.0})


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_score_is_that_of_one_instance_playing_every_episode(num_workers):
    policy = FakePolicy(toys.env_id(toys.Tape), width=16, num_workers=num_workers)
    assert evaluate(policy, 10).returns == [8 * (episode % 4) for episode in range(10)]


def test_few_instances_are_made_and_fewer_if_that_is_slow(tmp_path, monkeypatch):
    def count(log):
        evaluate(FakePolicy(METER, width=16), 100, env_kwargs={"log": tmp_path / log})
        return len((tmp_path / log).read_text().split())

    assert count("quick") == 16
    clock = iter(range(10**9))
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    assert count("slow") <= 3


def test_an_exclusive_environment_is_played_and_filmed_on_one_instance(tmp_path):
    arguments = {"licence": str(tmp_path / "seat")}
    policy = FakePolicy(toys.Licensed, env_kwargs=arguments, exclusive=True, num_envs=1)
    assert evaluate(policy, 20).episodes == 20
    assert evaluate(policy, 2, video=tmp_path / "v.mp4").episodes == 2
    assert len((tmp_path / "seat").read_text().split()) == 3  # With the fake policy's own.


@pytest.mark.parametrize(
    ("options", "toll", "said"),
    [
        ({}, 1, {"toll": 1}),
        ({"env_kwargs": {"toll": 3}}, 3, {"toll": 3}),
        ({"env": "MeterHeldOut-v0"}, 2, {"toll": 2}),
        ({"env": "MeterHeldOut-v0", "env_kwargs": {"toll": 3}}, 3, {"toll": 3}),
        ({"env": "tests.toy_envs:Meter"}, 1, {"toll": 1}),
        ({"env": toys.Meter}, 0.5, {}),
    ],
)
def test_which_arguments_win_and_the_report_says_so(options, toll, said):
    report = evaluate(FakePolicy(METER, env_kwargs={"toll": 1}), 2, **options).to_dict()
    assert (report["info_sum/fees.toll"], report["env_kwargs"]) == (8 * toll, said)
    assert "Meter" in report["env"]


def test_the_numbers_in_info_are_counted_once_whatever_is_replayed():
    report = evaluate(FakePolicy(METER), 9, stochastic=True)
    assert report.metric("info_sum/wrong") == pytest.approx(8 - report.mean)
    assert report.scalars()["eval/info/clock"] == 4.5
    assert len(report.info) == 9


def test_an_episodes_seed_replays_it_with_its_sampling_and_its_opponent():
    for policy in (FakePolicy(METER), FakePolicy("rlapp/TicTacToe-v0")):
        report = evaluate(policy, 8, stochastic=True)
        again = [evaluate(policy, stochastic=True, episode_seed=seed) for seed in report.seeds]
        assert [(x.mean, *x.lengths) for x in again] == list(
            zip(report.returns, report.lengths, strict=True)
        )


@pytest.mark.parametrize(("how", "message"), [("exits", "exit status 7"), ("hangs", "hung")])
def test_evaluation_has_trainings_workers_and_timeout(how, message):
    arguments = {"how": how, "rate": 0.5}
    policy = FakePolicy(toys.Stumbles, env_kwargs=arguments, num_workers=1, env_timeout=2)
    with pytest.raises(EnvError, match=message):
        evaluate(policy, 5)


def test_with_restarts_a_failed_episode_is_replaced_and_counted():
    report = evaluate(FakePolicy(toys.Stumbles, recovery={"env_restarts": 50}), 30)
    assert report.lengths == [8] * 30
    assert 0 < report.dropped < 15
