"""A compiled environment trains on the user's own task, and a search with its rules is honest."""

import json

import pytest
from gymnasium.envs.classic_control import MountainCarEnv

import rlapp
from examples.environments.river_tensorflow import River
from tests.learners import small_settings

ENVS = "tests.defaults.compiled_envs"
PYTHON_RIVER = "examples.environments.river_python:River-v0"
RIVER = "examples.environments.river_tensorflow:River"  # The class, though `River-v0` exists.
PPO = small_settings("ppo", eval__every=0, eval__episodes=2, log__every=0, num_workers=0)
SEARCH = small_settings("alphazero", eval__episodes=0, alphazero__learning_starts=999)
SEARCH |= {"alphazero.play_simulations": 16}


def train(cli, env, **settings):
    return cli("train", env, "--steps=64", "--run-dir=run", "--json", **settings)


def logged(project):
    return json.loads((project / "run" / "metrics.jsonl").read_text().splitlines()[-1])


@pytest.mark.slow_except("River", "Stairs", "Doors")
@pytest.mark.parametrize(
    ("original", "copy", "difference"),
    [
        (PYTHON_RIVER, "RicherBank", "`reward` is 1 in the original, and -0.1 or 2 in the copy"),
        (PYTHON_RIVER, "Endless", "`terminated` is True in the original"),
        (PYTHON_RIVER, "CutShort", "`truncated` is False in the original"),
        (f"{ENVS}:PythonStairs", "LongerStairs", "`truncated` is True in the original"),
        # These cannot be put into the original's state.
        (f"{ENVS}:PythonDoors", "RicherDoors", "in the original"),
        ("Pendulum-v1", "DearSwing", "`reward`"),
        ("Pendulum-v1", "HeavySwing", "next observation"),
    ],
)
def test_a_copy_that_differs_is_refused(cli, project, original, copy, difference):
    refused = train(cli, original, compiled_env=f"{ENVS}:{copy}", **PPO)
    assert refused.refuses(f"{copy} differs from", difference)
    assert not (project / "run").exists()


@pytest.mark.slow_except("Doors")
@pytest.mark.parametrize(
    ("original", "copy"),
    [
        (f"{ENVS}:PythonDoors", "Doors"),
        ("Pendulum-v1", "Swing"),
        (f"{ENVS}:PythonStairs", "Stairs"),
    ],
)
def test_a_true_copy_trains_without_a_warning(cli, project, original, copy):
    trained = train(cli, original, compiled_env=f"{ENVS}:{copy}", **PPO)
    assert trained.json["status"] == "completed"
    assert f"compiled, as {ENVS}:{copy}" in trained.said and "Warning" not in trained.said
    if copy == "Stairs":
        assert logged(project)["rollout/ep_rew_mean"] == 4


@pytest.mark.slow
def test_a_copy_that_was_changed_is_refused_on_resuming(cli, project, monkeypatch):
    assert train(cli, PYTHON_RIVER, compiled_env=RIVER, **PPO).status == 0
    monkeypatch.setattr(River, "__init__", lambda self: setattr(self, "current", 1.0))
    assert cli("train", "--resume=run", "--steps=128").refuses("River differs from")


def test_a_built_in_twin_does_not_stand_in_for_a_class_that_was_changed(cli, project, monkeypatch):
    step = MountainCarEnv.step
    monkeypatch.setattr(MountainCarEnv, "step", lambda *x: (step(*x)[0], 2.0, False, False, {}))
    trained = train(cli, "MountainCar-v0", env_kwargs__max_episode_steps=4, **PPO)
    assert trained.json["eval_return"] == logged(project)["rollout/ep_rew_mean"] == 8


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (RIVER, {"reset_options__place": 3}),
        (RIVER, {"eval__reset_options__place": 3}),
        (RIVER, {"reset_options__place": 3, "compiled_env": "false"}),
        (RIVER, {"reset_options__place": 3, "wrappers": '[{name="RecordEpisodeStatistics"}]'}),
        ("examples.environments.river_jax:River", {"reset_options__place": 3}),
        (PYTHON_RIVER, {"reset_options__place": 3, "compiled_env": RIVER}),
        ("CartPole-v1", {"reset_options__low": 0, **SEARCH}),
    ],
)
def test_reset_options_that_compiled_rules_would_ignore_are_refused(cli, project, env, settings):
    assert train(cli, env, **PPO | settings).refuses("reset_options")


def test_reset_options_are_not_lost_to_a_built_in_twin(cli, project):
    fallen = {"reset_options__low": 1, "reset_options__high": 1}
    assert train(cli, "CartPole-v1", **fallen, **PPO).json["eval_return"] == 1
    assert logged(project)["rollout/ep_rew_mean"] == 1


@pytest.mark.slow
def test_a_copy_trains_while_the_original_is_evaluated_with_options(cli, project):
    copy = "examples.environments.cartpole_tensorflow:CartPole"
    fallen = {"eval__reset_options__low": 1, "eval__reset_options__high": 1}
    assert train(cli, "CartPole-v1", compiled_env=copy, **fallen, **PPO).json["eval_return"] == 1


@pytest.mark.parametrize("env", ["HiddenLater", "InTheWind", "Hinted"])
def test_a_search_that_would_read_hidden_state_is_refused(cli, project, env):
    assert train(cli, f"{ENVS}:{env}", **SEARCH).refuses("hidden state", "`state/prize`")


@pytest.mark.slow_except("Doors")
@pytest.mark.parametrize("env", ["Doors", "OneArray", "Keyed"])
def test_a_search_guesses_what_is_hidden_and_pure_chance(cli, project, env):
    assert train(cli, f"{ENVS}:{env}", **SEARCH).status == 0
    assert rlapp.evaluate("run", 40).mean == pytest.approx(2, abs=0.7)


@pytest.mark.slow_except("StrongestWind")
@pytest.mark.parametrize("env", ["Shown", "StrongestWind"])
def test_a_search_still_has_the_state_that_the_observation_determines(cli, project, env):
    trained = train(cli, f"{ENVS}:{env}", **SEARCH)
    assert trained.status == 0 and "hidden state" not in trained.said
    assert rlapp.evaluate("run", 6).mean > 5
