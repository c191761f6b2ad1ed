"""Runs stored in each released format still open, act as they did, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import rlapp
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.storage.migrations import training_of_format_1
from tests.toy_envs import ManyKeys

FIXTURES = Path(__file__).parent / "fixtures"
FORMAT_2 = ["sac", "dqn", "alphazero", "td3", "muzero", "ppo"]


def recorded(stored):
    return [json.loads(line) for line in stored.with_suffix(".jsonl").read_text().splitlines()]


def assert_acts_as_it_did(policy, step):
    action = policy.act(step["observation"], step["mask"])
    np.testing.assert_allclose(action, step["action"], atol=1e-4)


@pytest.mark.parametrize("agent", ["ppo", "reinforce", "muzero"])
def test_format_1(agent, tmp_path):
    stored = FIXTURES / "format-1" / agent
    policy = rlapp.load(stored)
    assert policy.checkpoint.format_version == 1
    for step in recorded(stored):
        assert_acts_as_it_did(policy, step)

    run_dir = shutil.copytree(stored, tmp_path / "run")
    assert rlapp.train(resume=run_dir, steps=1344).steps == 1344
    assert [row["step"] for row in read_metrics(run_dir)] == [640, 1280, 1344]
    # In self-play too, new scores are on the scale of the stored ones.
    newest = find_checkpoint(run_dir, last=True)
    assert newest.score == pytest.approx(read_metrics(run_dir)[-1]["eval/mean_reward"])
    assert newest.config.eval.opponents == (() if agent == "muzero" else None)


@pytest.mark.parametrize("agent", FORMAT_2)
def test_format_2_acts_as_it_did(agent):
    """They also hold stacked frames, priorities, sampled actions, a memory and an overlap."""
    stored = FIXTURES / "format-2" / agent
    policy = rlapp.load(stored)
    assert policy.checkpoint.format_version == 2
    for step in recorded(stored):
        assert_acts_as_it_did(policy, step)
        value = policy.explain(step["observation"], step["mask"]).value
        assert value == pytest.approx(step["value"], rel=1e-3, abs=1e-4)


@pytest.mark.slow_except("dqn", "ppo")
@pytest.mark.parametrize("agent", FORMAT_2)
def test_format_2_resumes(agent, tmp_path):
    run_dir = shutil.copytree(FIXTURES / "format-2" / agent, tmp_path / "run")
    assert rlapp.train(resume=run_dir, steps=1344).steps == 1344
    *_, before, after = read_metrics(run_dir)
    assert (before["step"], after["step"]) == (1280, 1344)
    assert after["train/n_updates"] > before["train/n_updates"]  # It waits for no new replay.


def test_format_1_keeps_its_encoding_of_many_keys_and_uneven_choices(tmp_path):
    stored, env = FIXTURES / "format-1-spaces" / "reinforce", ManyKeys()
    policy, (observation, _) = rlapp.load(stored), env.reset(seed=0)
    for expected in recorded(stored):
        action = policy.act(observation)
        np.testing.assert_allclose(np.hstack(action), expected, atol=1e-4)
        observation, *_ = env.step(action)

    run_dir = shutil.copytree(stored, tmp_path / "run")
    rlapp.train(resume=run_dir, steps=144)
    before = load_file(stored / "checkpoints" / "step-000000128" / "training.safetensors")
    samples = [before[f"replicas/0/buffer/fields/extras/sample/action.{n}"] for n in range(3)]
    after = find_checkpoint(run_dir, last=True).training()
    kept = slice(16, 32)  # The newer of the two rollouts that the buffer held.
    np.testing.assert_array_equal(
        after["replicas/0/buffer/fields/action/discrete"][kept], samples[1][kept]
    )
    np.testing.assert_array_equal(
        after["replicas/0/buffer/fields/action/continuous"][kept], np.hstack(samples[::2])[kept]
    )
    assert rlapp.load(run_dir, last=True).description.encoding == 1

    settings = {"init_from": str(stored), "steps": 16}
    started = rlapp.train(run_dir / "config.toml", run_dir=tmp_path / "new", settings=settings)
    assert rlapp.load(started.run_dir).description.encoding == 1


def test_format_1s_search_values_come_back_in_the_rewards_own_units():
    checkpoint = find_checkpoint(FIXTURES / "format-1" / "muzero")
    stored = load_file(checkpoint.path / "training.safetensors")
    values = stored["replicas/0/buffer/fields/extras/value"].copy()
    moments = {"normalizers/rewards/mean": 3.0, "normalizers/rewards/variance": 16.0}
    upgraded = training_of_format_1(stored, moments, checkpoint.config, checkpoint.description)
    assert values.any()
    np.testing.assert_allclose(upgraded["replicas/0/buffer/fields/extras/value"], 5 * values)


FORMAT_3 = ["roles", "set", "limit", "iql", "pqn", "memory"]


@pytest.mark.parametrize("kind", FORMAT_3)
def test_format_3_acts_as_it_did(kind):
    """They also hold a central critic, multipliers, words and a replay's carry."""
    stored = FIXTURES / "format-3" / kind
    policy = rlapp.load(stored)
    assert policy.checkpoint.format_version == 3
    for step in recorded(stored):
        seen = {key: step[key] for key in ("observation", "mask", "agent")}
        value = step["value"] and pytest.approx(step["value"], rel=1e-3, abs=1e-4)
        assert policy.explain(**seen).value == value  # None with a central critic.
        np.testing.assert_allclose(policy.act(**seen), step["action"], atol=1e-4)


@pytest.mark.slow_except("limit")
@pytest.mark.parametrize("kind", FORMAT_3)
def test_format_3_resumes(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(FIXTURES / "format-3"))
    run_dir = shutil.copytree(FIXTURES / "format-3" / kind, tmp_path / "run")
    steps = find_checkpoint(run_dir).steps + 320
    assert rlapp.train(resume=run_dir, steps=steps, trust=True).steps >= steps
    stored, resumed = (read_metrics(x)[-1] for x in (FIXTURES / "format-3" / kind, run_dir))
    assert resumed["train/n_updates"] > stored["train/n_updates"] > 0
