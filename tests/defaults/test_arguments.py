"""What an environment is given: the options of `reset`, and the arguments of its constructor."""

import json
import sys
import tomllib

import gymnasium as gym
import pytest

import rlapp
from tests.defaults import arguments_envs
from tests.learners import small_settings

ENVS = "tests.defaults.arguments_envs"
SMALL = small_settings("ppo", eval__every=0, eval__episodes=3)


def training_returns(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {row["rollout/ep_rew_mean"] for row in rows if "rollout/ep_rew_mean" in row}


def test_every_reset_gets_its_options_and_evaluation_overrules_by_key(cli, project):
    (project / "job.toml").write_text(
        f'env = "{ENVS}:Contract"\nreset_options = {{ terms = {{ rate = 2 }}, bonus = 0 }}\n'
    )
    assert "ready to train on" in cli("check-env", "job.toml").said
    settings = SMALL | {"reset_options.bonus": 1, "eval.reset_options.bonus": 10}
    settings |= {"num_workers": 1, "ppo.rollout_steps": 6}  # Each save is within an episode.
    trained = cli("train", "job.toml", "--steps=24", "--run-dir=run", "--json", **settings)
    assert trained.json["eval_return"] == 4 * (2 + 10)
    resumed = cli("train", "--resume=run", "--steps=48", num_workers=0, eval__video_every=0)
    assert resumed.status == 0
    assert "fresh episodes" not in resumed.said
    assert training_returns(project / "run") == {4 * (2 + 1)}
    assert list((project / "run" / "videos").iterdir())
    assert rlapp.evaluate("run", 3).returns == [48] * 3


def test_an_exclusive_run_needs_no_agent_named_and_keeps_the_two_options_apart(project):
    settings = {key: value for key, value in SMALL.items() if key not in ("agent", "num_envs")}
    settings |= {"exclusive": True, "eval.every": 16, "eval.reset_options": {"bonus": 5}}
    settings["reset_options"] = {"terms": {"rate": 1}, "bonus": 0}
    result = rlapp.train(arguments_envs.Contract, steps=32, run_dir="run", settings=settings)
    assert (training_returns(project / "run"), result.eval_return) == ({4}, 24)
    assert tomllib.loads((project / "run" / "config.toml").read_text())["num_envs"] == 1


@pytest.mark.parametrize("target", [f"{ENVS}:Wage", "cartpole", "rlapp/TicTacToe-v0"])
def test_exclusive_means_one_environment_unless_more_are_asked_for(cli, project, target):
    printed = cli("train", target, "--print-config", exclusive="true")
    assert printed.status == 0, printed.said
    assert tomllib.loads(printed.stdout)["num_envs"] == 1
    assert cli("train", target, exclusive="true", num_envs=2).refuses("Set num_envs to 1")


@pytest.mark.parametrize("key", ["reset_options__rate", "eval__reset_options__rate"])
def test_options_for_a_reset_that_takes_none_are_refused(cli, project, key):
    refused = cli("train", f"{ENVS}:TakesNoOptions", "--run-dir=run", **{key: 2})
    assert refused.refuses("takes no `options`", "reset_options")
    assert not (project / "run").exists()


def test_constructors_and_wrappers_may_use_up_their_arguments(project):
    wrappers = [{"name": f"{ENVS}:tipped", "kwargs": {"tips": [100]}}]
    settings = SMALL | {"wrappers": wrappers, "eval.env_kwargs": {"terms": {"rates": [5]}}}
    own = {"terms": {"rates": [3]}}
    result = rlapp.train(
        f"{ENVS}:Payroll-v0", steps=64, run_dir="run", settings=settings, env_kwargs=own
    )
    assert (training_returns(project / "run"), result.eval_return) == ({412}, 420)
    stored = tomllib.loads((project / "run" / "config.toml").read_text())
    assert (stored["env_kwargs"], stored["wrappers"]) == ({"terms": {"rates": [3]}}, wrappers)
    assert stored["eval"]["env_kwargs"] == {"terms": {"rates": [5]}}
    for env in (f"{ENVS}:Payroll", arguments_envs.Payroll, arguments_envs.payroll):
        uncopyable = {"terms": {"rates": [7], "clerk": (x for x in ())}}
        assert rlapp.evaluate("run", 3, env=env, env_kwargs=uncopyable).returns == [428] * 3
        assert uncopyable["terms"]["rates"] == [7]


def test_a_config_is_found_at_home_and_the_commands_for_a_run_can_be_pasted(
    cli, project, monkeypatch
):
    monkeypatch.setenv("HOME", str(project))
    (project / "my run").mkdir()
    (project / "my run" / "config.toml").write_text(f'env = "{ENVS}:Wage"\nseed = 9\n')
    printed = cli("train", "~/my run/config.toml", "--print-config")
    assert tomllib.loads(printed.stdout)["seed"] == 9
    assert cli("train", "~/my run").refuses(
        f"`rlapp train --resume '{project}/my run'`",
        f"`rlapp train '{project}/my run/config.toml'`",
    )


@pytest.mark.parametrize("exclusive", ["false", "true"])
@pytest.mark.parametrize("drawn", ["numpy", "random", "generator", "own"])
def test_the_check_says_when_the_constructor_makes_instances_differ(cli, drawn, exclusive):
    checked = cli("check-env", f"{ENVS}:Keypad", f"--env-kwarg=drawn={drawn}", exclusive=exclusive)
    assert checked.status == 0
    assert "constructor makes instances differ" in checked.said


@pytest.mark.parametrize(
    "env", ["Keypad:None", "Keypad:seeded", "Redrawn:numpy", "Redrawn:generator", "Reels:numpy"]
)
def test_instances_that_play_alike_are_not_said_to_differ(cli, env):
    name, drawn = env.split(":")
    checked = cli("check-env", f"{ENVS}:{name}", f"--env-kwarg=drawn={drawn}")
    assert checked.status == 0
    assert "instances differ" not in checked.said


def test_a_run_says_that_instances_differ_and_trains(cli, project):
    target = f"{ENVS}:Keypad", "--env-kwarg=drawn=generator"
    trained = cli("train", *target, "--steps=64", "--json", **SMALL)
    assert trained.json["status"] == "completed"
    assert trained.said.count("constructor makes instances differ") == 1


def test_a_run_may_have_the_name_of_its_module(cli, project):
    (project / "bakery.py").write_text(
        f'import gymnasium as gym\ngym.register("Bakery-v0", entry_point="{ENVS}:Wage")\n'
    )
    assert cli("train", "bakery:Bakery-v0", "--steps=64", "--run-dir=bakery", **SMALL).status == 0
    del sys.modules["bakery"], gym.registry["Bakery-v0"]  # As for a new command.
    assert cli("eval", "bakery", "--episodes=2", "--json").json["returns"] == [4, 4]
    del gym.registry["Bakery-v0"]
