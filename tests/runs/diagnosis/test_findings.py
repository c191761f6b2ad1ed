"""Each finding, beside the healthy runs that look like it."""

import shlex
import tomllib

import pytest
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.configs.keys import flatten
from rlapp.configs.loader import differences, read_config
from tests.learners import AGENTS, TD3
from tests.runs.diagnosis.logs import (
    LEVERS,
    all_truncated,
    episodes,
    falls,
    flat,
    learns,
    paying,
    rises,
    write_run,
)

NO_BETTER = "no_better_than_random"
HEAD_START = {"init_from": "earlier"}
NO_EPISODES = {"rollout/ep_rew_mean": None} | episodes("terminated", 0) | episodes("untrained", 0)
FEW_ARRIVE = episodes("terminated", 5, lambda x: learns(x) + 50) | episodes("truncated", 45, learns)
FEW_FAIL = episodes("terminated", 5, 10) | episodes("truncated", 45, learns)
WORRYING = {
    "train/entropy_loss": 9,
    "train/explained_variance": -1,
    "train/approx_kl": 0.2,
    "rollout/actions_at_bounds": 0.99,
}


def game(win_rate):
    """The return of self-play is the same in every game."""
    tags = {"eval/against/random": win_rate, "eval/against/earlier": lambda x: 1 - x}
    return {"score": flat, "tags": tags | episodes("terminated", 50, 1, 0), "players": 2}


def cost(curve, minimize=True):
    settings = {"eval.metric": "info/cost", "eval.minimize": minimize}
    return {"tags": {"eval/info/cost": curve}, "settings": settings}


FAULTS = {
    "NaN": (["diverged"], {"score": flat, "tags": {"train/diverged": 1}, "rows": 1}),
    "no pay": (["constant_reward"], {"score": flat, "tags": paying(0) | WORRYING}),
    "the same return": (["constant_reward"], {"tags": all_truncated(200, 0)}),
    "only costs": (["goal_never_reached"], {"tags": paying(-1) | all_truncated(-200, 0)}),
    "no success": (["goal_never_reached"], {"tags": {"rollout/success_rate": 0}}),
    "endless": (
        ["no_episode_ends"],
        {"tags": NO_EPISODES | {"eval/capped": 20}, "settings": {"num_envs": 4}},
    ),
    "flat": ([NO_BETTER], {"score": flat}),
    "flat so far": ([NO_BETTER], {"score": flat, "status": None, "rows": 20}),
    "an even game": ([NO_BETTER], game(0.52)),
    "a large KL": (
        ["updates_too_large", NO_BETTER],
        {"score": flat, "tags": {"train/approx_kl": lambda x: 0.5 * (x < 0.2)}},
    ),
    "a ruinous KL": (["updates_too_large"], {"tags": {"train/approx_kl": 5}}),
    "a large rate": (
        ["updates_too_large", NO_BETTER],
        {"score": flat, "settings": {"optimizer.networks.critic.learning_rate": 0.5}},
    ),
    **{
        tag: (["entropy_collapsed", NO_BETTER], {"score": flat, "tags": {tag: value}})
        for tag, value in [("train/entropy_loss", -0.01), ("search/policy_entropy", 0.01)]
    },
    "a narrow normal": (
        ["entropy_collapsed", NO_BETTER],
        {"score": flat, "tags": {"train/entropy": -4}, "actions": LEVERS},
    ),
    "bounds": (
        ["actions_at_bounds", NO_BETTER],
        {"score": flat, "tags": {"rollout/actions_at_bounds": 0.95}},
    ),
    "cut off": (["episodes_cut_off"], {"tags": FEW_ARRIVE}),
    "a blind critic": (
        [NO_BETTER, "values_explain_nothing"],
        {"score": flat, "tags": {"train/explained_variance": 0.01}},
    ),
    "a fall": (["score_fell"], {"score": falls}),
    "a fall, unevaluated": (["score_fell"], {"score": falls, "tags": {"eval/mean_reward": None}}),
    "a head start lost": (
        ["score_fell"],
        {"score": lambda x: 20 if x else 200, "settings": HEAD_START},
    ),
    "a cost that rose": (["score_fell"], cost(lambda x: 250 - falls(x))),
    "a game unlearned": (["score_fell"], game(lambda x: 1 if x < 1 else 0.4)),
    "a rise": (["still_rising"], {"score": rises}),
    "a cost still falling": (["still_rising"], cost(lambda x: 250 - rises(x)) | {"score": rises}),
    "slow": (["slow_environment"], {"tags": {"time/env_seconds": 0.95}}),
}
HEALTHY = {
    "learned": {},
    "learned, whatever its updates look like": {"tags": WORRYING},
    "CartPole": {"tags": paying(1) | FEW_FAIL},
    "Pendulum": {"tags": all_truncated(learns)},
    "MountainCar": {"tags": paying(-1)},
    "solved from the start": {
        "score": lambda x: 500,
        "tags": paying(1) | all_truncated(500, 0) | WORRYING,
        "settings": HEAD_START,
    },
    "good from the start, by search": {"score": flat, "settings": {"agent": "alphazero"}},
    "a head start, and exploring": {
        "score": lambda x: 20 if x else 200,
        "tags": {"eval/mean_reward": 200},
        "settings": HEAD_START,
    },
    "only greedy play is good": {"score": flat, "tags": {"eval/mean_reward": 100}},
    "exploring ends late": {"score": rises, "tags": {"eval/mean_reward": 200}},
    "stopped at its target": {"score": rises, "status": "target_return"},
    "rising, and live": {"score": rises, "status": None, "rows": 40},
    "one dip, and live": {
        "score": lambda x: 80 if x == 0.8 else learns(x),
        "status": None,
        "rows": 40,
    },
    "barely begun": {"score": flat, "tags": paying(0), "status": None, "rows": 2},
    "noisy evaluations": {"tags": {"eval/mean_reward": falls, "eval/std_reward": 300}},
    "a cost that fell": cost(lambda x: 250 - learns(x)),
    "a game won": game(0.95),
    "a slow search": {"tags": {"time/env_seconds": 0.3}},
    "long episodes": {"tags": NO_EPISODES},
}


def kinds(run):
    return [finding.kind for finding in rlapp.diagnose(run).findings]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found(tmp_path, name):
    expected, run = FAULTS[name]
    assert kinds(write_run(tmp_path, **run)) == expected


@pytest.mark.parametrize("name", HEALTHY)
def test_no_false_alarm(tmp_path, name):
    assert kinds(write_run(tmp_path, **HEALTHY[name])) == []


def test_the_evidence_has_the_logged_numbers(tmp_path):
    [fell] = rlapp.diagnose(write_run(tmp_path / "fell", falls)).findings
    assert fell.numbers == {"peak": 200, "peak_step": 50_000, "last": 50}
    assert "200 at step 50,000, and 50 at step 100,000" in fell.evidence
    [cut] = rlapp.diagnose(write_run(tmp_path / "cut", tags=FEW_ARRIVE)).findings
    assert cut.numbers == {"share": 0.9, "truncated_return": 200, "terminated_return": 250}


@pytest.mark.parametrize("agent", AGENTS)
def test_each_command_is_taken_and_changes_the_config(tmp_path, monkeypatch, agent):
    """As it is printed, from a folder whose name needs quotes."""
    monkeypatch.chdir(tmp_path)
    shape = {"actions": LEVERS} if agent in ("sac", TD3) else {}
    commands = {}
    for index, (_, run) in enumerate(FAULTS.values()):
        if "actions" in run and not shape:
            continue
        settings = run.get("settings", {}) | {"agent": agent}
        folder = write_run(tmp_path / f"it's {index}", **run | shape | {"settings": settings})
        findings = [x for x in rlapp.diagnose(folder.name).findings if x.command]
        assert len({finding.command for finding in findings}) == len(findings)
        for finding in findings:
            printed = str(finding).partition("\n    rlapp ")[2].replace("\\\n", "")
            words = shlex.split(printed)
            assert ["rlapp", *words] == shlex.split(finding.command)
            assert max(map(len, str(finding).splitlines())) <= 80
            commands[printed.replace(str(index), "")] = words, folder
    assert len(commands) >= 8
    for words, folder in commands.values():
        before = read_config(folder / "config.toml")
        result = CliRunner().invoke(main, [*words, "--print-config"])
        assert (result.exit_code, result.stderr) == (0, ""), words
        (tmp_path / "new.toml").write_text(result.stdout)
        assert differences(before, read_config(tmp_path / "new.toml")), words


@pytest.mark.parametrize(
    ("settings", "advised"),
    [({}, True), ({"exploration.bonus": True}, False), ({"agent": "muzero"}, False)],
)
def test_a_reward_that_is_never_seen_gets_the_bonus_once(tmp_path, settings, advised):
    [finding] = rlapp.diagnose(write_run(tmp_path, flat, paying(0), settings=settings)).findings
    assert ("exploration.bonus=true" in finding.command) == advised


def test_a_high_rate_of_one_network_is_the_one_lowered(tmp_path):
    folder = write_run(tmp_path, **FAULTS["a large rate"][1])
    words = shlex.split(rlapp.diagnose(folder).findings[0].command)[1:]
    config = flatten(tomllib.loads(CliRunner().invoke(main, [*words, "--print-config"]).stdout))
    assert config["optimizer.networks.critic.learning_rate"] == config["ppo.learning_rate"] == 1e-3


@pytest.mark.parametrize("changes", [None, 3])
def test_training_returns_may_fall_as_a_curriculum_gets_harder(tmp_path, changes):
    tags = {"env/changes": changes, "eval/mean_reward": lambda x: min(200 * x, 50)}
    folder = write_run(tmp_path, lambda x: 200 - 150 * x, tags)
    kinds = [finding.kind for finding in rlapp.diagnose(folder).findings]
    assert kinds == ([] if changes else ["no_better_than_random"])


def test_a_run_with_no_log_is_not_called_healthy(tmp_path):
    (write_run(tmp_path) / "metrics.jsonl").unlink()
    diagnosis = rlapp.diagnose(tmp_path)
    assert "logged nothing" in diagnosis.to_dict()["notes"][0]
    assert "nothing wrong" not in str(diagnosis)


def test_a_run_from_a_factory_gets_a_python_call(tmp_path):
    folder = write_run(tmp_path, rises, settings={"env": "<python factory>"})
    [finding] = rlapp.diagnose(folder).findings
    assert finding.command == f"rlapp.train(make_env, resume={str(folder)!r}, steps=200000)"
