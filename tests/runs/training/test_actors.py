"""Where the actors run, and what runs their policy, changes nothing that is learned."""

import os

import psutil
import pytest
import tensorflow as tf

import rlapp
from rlapp.core.loop import replica
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.envs.vector import instances
from rlapp.policy import litert
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from tests import toy_envs as toys
from tests.envs.kinds import river
from tests.envs.pools import SHARED
from tests.learners import make_config, make_learner, small_settings

PRESSES = "tests.runs.training.presses:Presses"
CASES = {
    "memory": ("CartPole-v1", "ppo", {"compiled_env": False, "network__recurrent": True}),
    "restarts": (toys.env_id(toys.Stumbles), "dqn", {"recovery__env_restarts": 100}),
    "team": (river("team"), "ppo", {"num_envs": 6}),
    "vector": (river("vector"), "ppo", {}),
    "overlap": ("Pendulum-v1", "sac", {"compiled_env": False, "overlap": True}),
    "search": (toys.env_id(toys.Cue), "muzero", {}),
}


@pytest.mark.slow_except("memory", "team")
@pytest.mark.parametrize("case", CASES)
def test_the_number_of_workers_changes_no_weight(case, tmp_path, monkeypatch):
    monkeypatch.setattr(instances, "plan_processes", lambda *_: SHARED)
    env, agent, more = CASES[case]
    digests = set()
    for workers in (0, 3, "auto"):
        settings = small_settings(agent, num_workers=workers, eval__episodes=0, **more)
        run = rlapp.train(env, steps=384, run_dir=tmp_path / str(workers), settings=settings)
        digests.add(run.weights_sha256)
    assert len(digests) == 1


def test_without_litert_tensorflow_acts_for_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(litert, "_interpreter_class", lambda: None)
    settings = small_settings("ppo", num_workers=2, ppo__learning_rate=0.02, eval__every=0)
    run = rlapp.train(toys.env_id(toys.Cue), steps=2048, run_dir=tmp_path, settings=settings)
    assert run.eval_return > 7 and read_metrics(tmp_path)[-1]["time/env_seconds"] > 0


def test_a_signal_in_a_workers_rollout_saves_a_run_that_resumes_exactly(tmp_path):
    settings = small_settings("ppo", num_workers=1, eval__episodes=0)
    options = {"steps": 4096, "settings": settings}
    options["env_kwargs"] = {"trainer": os.getpid(), "mark": str(tmp_path / "pressed")}
    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt):
        rlapp.train(PRESSES, run_dir=tmp_path / "run", **options)
    assert 768 <= find_checkpoint(tmp_path / "run", last=True).steps < 4096
    assert set(psutil.Process().children()) <= before
    whole = rlapp.train(PRESSES, run_dir=tmp_path / "whole", **options)
    assert rlapp.train(resume=tmp_path / "run").weights_sha256 == whole.weights_sha256


def test_a_replay_stays_on_the_host(monkeypatch):
    assert replica.host_of("/job:worker/task:1/device:GPU:3") == "/job:worker/task:1/device:CPU:0"
    monkeypatch.setattr(replica, "host_of", lambda _: "/CPU:0")  # The second CPU is the GPU.
    learner = make_learner(make_config("dqn"), group=ReplicaGroup(["/CPU:1"]))
    assert learner.advance(4).scalars["train/n_updates"] > 0
    fields = learner.replicas[0].buffer.fields
    assert {x.device[-5:] for x in (fields.reward, fields.terminated)} == {"CPU:0"}
    assert {x.device[-5:] for x in tf.nest.flatten(learner.agent.variables)} == {"CPU:1"}
