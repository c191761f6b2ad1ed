"""Collecting a rollout while the update runs."""

import os
import signal

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.envs.classic_control import CartPoleEnv

import rlapp
from rlapp.core.state import assign_variables, read_variables
from rlapp.runs.storage.lookup import find_checkpoint
from tests.learners import AGENTS, make_config, make_learner, small_settings, two_replicas


def weights_of(learner, replica=0):
    return read_variables(learner.replicas[replica].agent.variables)


def test_a_rollout_is_taken_with_the_weights_from_before_the_latest_update():
    learner = make_learner(make_config(overlap=True, ppo__learning_rate=0.02, xla="auto"))
    model, buffer = learner.agent.model, learner.replicas[0].buffer

    def log_probs(rollout):
        seen = {"observation": tf.reshape(rollout.observation["observation"], [-1, 4])}
        action = {"discrete": tf.reshape(rollout.action["discrete"], [-1, 1])}
        return model.policy(model.features(seen)[0], None).log_prob(action).numpy()

    assert learner.advance(2).scalars["train/n_updates"] == 4  # The first had nothing to learn.
    before = weights_of(learner)
    learner.advance(1)
    rollout = buffer.latest(16)
    recorded = rollout.extras["log_prob"].numpy().reshape(-1)
    assert np.abs(log_probs(rollout) - recorded).max() > 1e-3
    assign_variables(learner.agent.variables, before)
    np.testing.assert_allclose(log_probs(rollout), recorded, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [name for name in AGENTS if name not in ("ppo", "dqn")])
def test_each_agent_learns(agent):
    learner = make_learner(make_config(agent, overlap=True))
    before = weights_of(learner)
    stats = learner.advance(4)
    assert stats.scalars["train/n_updates"] > 0 and not stats.diverged
    kernels = [name for name in before if name.endswith("kernel") and "target" not in name]
    after = weights_of(learner)
    assert all((after[name] != before[name]).any() for name in kernels)


@pytest.mark.slow
def test_replicas_keep_the_same_weights():
    learner = make_learner(make_config(overlap=True), group=two_replicas())
    assert learner.advance(3).scalars["train/n_updates"] == 8
    np.testing.assert_equal(weights_of(learner, 0), weights_of(learner, 1))


class Eventful(CartPoleEnv):
    """Calls `event` in the middle of the fourth rollout."""

    steps, event = 0, None

    def step(self, action):
        Eventful.steps += Eventful.event is not None
        if Eventful.steps == 3 * 64 + 10:
            Eventful.event()
        return super().step(action)


class Watch(rlapp.Callback):
    def __init__(self, event):
        self.event, self.weights = event, {}

    def on_start(self, run):
        Eventful.steps, Eventful.event = 0, self.event

    def on_update(self, run):
        self.weights[run.steps] = read_variables(run.policy.agent.variables)


@pytest.fixture
def options():
    def for_agent(agent, **more):
        settings = small_settings(agent, overlap=True, num_workers=0, eval__episodes=0, **more)
        return {"steps": 8 * 64, "settings": settings}

    yield for_agent
    Eventful.event = None


@pytest.mark.slow_except("ppo")
@pytest.mark.parametrize(
    ("agent", "more"), [("ppo", {}), ("dqn", {"dqn__rollout_steps": 16, "dqn__priority_alpha": 1})]
)
def test_a_run_that_is_stopped_within_a_rollout_resumes_exactly(agent, more, options, tmp_path):
    whole = rlapp.train(Eventful, run_dir=tmp_path / "whole", **options(agent, **more))
    stop = Watch(lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        rlapp.train(Eventful, run_dir=tmp_path / "run", callbacks=[stop], **options(agent, **more))
    assert find_checkpoint(tmp_path / "run", last=True).steps == 4 * 64
    resumed = rlapp.train(Eventful, resume=tmp_path / "run")
    assert resumed.weights_sha256 == whole.weights_sha256


def test_after_a_fault_the_checkpoint_has_the_weights_of_its_step(options, tmp_path):
    watch = Watch(lambda: 1 / 0)
    with pytest.raises(rlapp.EnvError, match="ZeroDivisionError"):
        rlapp.train(Eventful, run_dir=tmp_path, callbacks=[watch], **options("ppo"))
    checkpoint = find_checkpoint(tmp_path, last=True)
    assert checkpoint.steps == 3 * 64
    np.testing.assert_equal(checkpoint.weights(), watch.weights[3 * 64])
