"""A score is of the user's own task, and of the code and settings that are in force."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlapp

ENVS = "tests.defaults.scores_envs"
FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = {"steps": 512, "num_envs": 4, "ppo.rollout_steps": 32, "eval.every": 128}
WAGES = """
from tests.defaults.scores_envs import Flat
class Job(Flat):
    def __init__(self):
        super().__init__(wage={})
"""


def manifests(run):
    return [
        json.loads(x.read_text()) for x in sorted(Path(run).glob("checkpoints/*/manifest.json"))
    ]


def scores(run):
    return [x["score"] for x in manifests(run) if x["steps"]]


def test_a_policy_that_is_better_by_chance_samples_everywhere(cli, project):
    trained = cli("train", f"{ENVS}:Pedals", "--run-dir=run", **QUICK)
    assert "better by sampling" in trained.said
    report = cli("eval", "run", "--json").json
    assert report["mode"] == "stochastic"
    assert report["mean"] == pytest.approx(9.5, abs=1)
    assert cli("eval", "run", "--greedy", "--json").json["mean"] == 0
    assert cli("inspect", "run", "--json").json["stochastic"]

    policy, seen = rlapp.load("run"), np.ones(1, np.float32)
    assert {int(policy.act(seen)) for _ in range(50)} == {0, 1}
    assert set(policy.act_batch([seen] * 50).tolist()) == {0, 1}
    assert len({int(policy.act(seen, stochastic=False)) for _ in range(50)}) == 1
    assert rlapp.evaluate("run", 10, against="run").against.difference == 0

    export = ("export", "run", "--format=onnx", "--output=policy.onnx")
    assert cli(*export).refuses("sampling", "--greedy")
    assert not Path("policy.onnx").exists()
    assert cli(*export, "--greedy").status == 0


def test_luck_neither_makes_a_policy_sample_nor_is_shown_as_its_score(cli, project):
    trained = cli("train", f"{ENVS}:Lottery", "--run-dir=run", checkpoint__keep=9, **QUICK)
    assert not any(x["stochastic"] for x in manifests("run"))
    best = max(scores("run"))
    (best_line,) = re.findall(r"Best .*? by mean return", trained.said)
    for said in (best_line, cli("inspect", "run").said):
        shown = map(float, re.findall(r"-?\d+\.\d{2,}", said))
        assert all(abs(figure - best) > 0.005 for figure in shown)


def test_eval_plays_the_held_out_data(cli, project):
    cli("train", f"{ENVS}:Flat", "--run-dir=a", eval__env_kwargs__wage=3, **QUICK)
    assert cli("eval", "a", "--json").json["mean"] == 15
    assert cli("eval", "a", "--env-kwarg=wage=2", "--json").json["mean"] == 10
    assert cli("eval", "a", "--policy=random", "--json").json["mean"] == 15
    assert rlapp.evaluate("a", 6, against="random").against.report.mean == 15

    cli("train", f"{ENVS}:Flat", "--run-dir=b", eval__env=f"{ENVS}:Rich", **QUICK)
    assert rlapp.evaluate("b", 2).mean == 500
    assert rlapp.evaluate("b", 2, against="a").against.report.mean == 500
    assert rlapp.evaluate("b", 2, env=f"{ENVS}:Flat").mean == 5


@pytest.mark.slow
def test_a_rival_is_paid_as_the_first_is(project):
    clipped = [{"name": "ClipReward", "kwargs": {"min_reward": 0, "max_reward": 1}}]
    rlapp.train(f"{ENVS}:Rich", run_dir="plain", settings=QUICK)
    rlapp.train(f"{ENVS}:Rich", run_dir="clipped", settings=QUICK | {"wrappers": clipped})
    for first, second in (("plain", "clipped"), ("clipped", "plain")):
        assert rlapp.evaluate(first, 2, against=second).against.difference == 0


def test_success_that_is_never_reported_is_no_score(cli, project):
    trained = cli("train", f"{ENVS}:Flat", "--run-dir=run", eval__metric="success_rate", **QUICK)
    assert trained.status == 0
    assert set(scores("run")) == {None}


def test_a_misspelt_metric_is_refused_and_can_be_put_right(cli, project):
    trained = cli("train", f"{ENVS}:Flat", "--run-dir=run", eval__metric="info/cots", **QUICK)
    assert trained.refuses("cots", "cost", "--resume run")
    assert cli("train", "--resume=run", eval__metric="info/cost").status == 0
    assert scores("run")[-1] == cli("eval", "run", "--last", "--json").json["info/cost"]


@pytest.mark.slow
def test_a_new_cap_scores_the_old_checkpoints_again(cli, project):
    cli("train", f"{ENVS}:Flat", "--run-dir=run", **QUICK)
    assert set(scores("run")) == {5}
    cli("train", "--resume=run", "--steps=640", eval__max_episode_steps=2)
    assert set(scores("run")) == {2}
    assert "scored again" not in cli("train", "--resume=run", "--steps=768").said


def test_an_edit_reaches_a_resume_in_the_same_process(project):
    Path("job.py").write_text(WAGES.format(4))
    whole = rlapp.train("job.py", run_dir="run", settings=QUICK)
    assert whole.eval_return == 20
    Path("job.py").write_text(WAGES.format(1))
    assert rlapp.evaluate("run", 1).mean == 5
    again = rlapp.train(resume="run")
    assert (again.eval_return, again.weights_sha256) == (5, whole.weights_sha256)
    assert set(scores("run")) == {5}


@pytest.mark.parametrize("stored", ["format-1/reinforce", "format-2/dqn"])
def test_a_released_run_is_scored_again_only_for_a_cause(cli, project, stored):
    shutil.copytree(FIXTURES / stored, "run")
    assert "scored again" not in cli("train", "--resume=run").said
    before = cli("eval", "run", "--last", "--episodes=3", "--json").json
    assert cli("train", "--resume=run", eval__max_episode_steps=3).status == 0
    assert set(scores("run")) == {3}
    after = cli("eval", "run", "--last", "--episodes=3", "--max-episode-steps=999", "--json").json
    assert after["returns"] == before["returns"]


def test_simulations_are_for_both_sides(cli):
    run = FIXTURES / "format-1" / "muzero"
    shared = ("--simulations=0", "--episodes=10", "--json")
    assert not any(cli("eval", run, "--against", run, *shared).json["against"]["differences"])
    # Equal players have mirrored games.
    assert cli("eval", run, "--opponent", run, *shared).json["mean"] == 0
