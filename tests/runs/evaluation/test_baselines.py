"""Baselines, and comparisons in the same episodes."""

import json
import operator

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces
from scipy import stats

import rlapp
from rlapp.cli.main import main
from rlapp.runs.evaluation.report import Comparison, EvalReport
from tests import toy_envs
from tests.processes import ROOT
from tests.runs.evaluation.fakes import TICTACTOE, Corridor, FakePolicy

LEAN = "tests.runs.evaluation.test_baselines:lean"


def lean(observation):
    return observation[2] > 0


def played_in_gymnasium(rule, seed):
    env = gymnasium.make("CartPole-v1")
    (observation, _), total, ended = env.reset(seed=seed), 0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(int(rule(observation)))
        total, ended = total + reward, terminated or truncated
    return total


def run(*arguments):
    return CliRunner().invoke(main, ["eval", *map(str, arguments)], catch_exceptions=False)


def test_a_function_scores_what_it_does_in_gymnasium():
    report = json.loads(
        run("--policy", LEAN, "--env", "CartPole-v1", "--episodes", 5, "--json").stdout
    )
    assert report["returns"] == [played_in_gymnasium(lean, seed) for seed in report["seeds"]]


@pytest.mark.parametrize("toy", [toy_envs.GridAction, toy_envs.DictAction, toy_envs.MaskedGrid])
def test_random_actions_are_legal_and_uniform(toy):
    report = rlapp.evaluate("random", 300, env=toy)
    assert report.mean == pytest.approx(toy.random_return, abs=0.3)
    assert report.returns[:9] == rlapp.evaluate("random", 9, env=toy).returns


def test_a_function_gets_the_observation_as_the_environment_gave_it():
    class Precise(Corridor):
        observation_space = spaces.Dict(
            time=spaces.Box(0, 2e9, (), np.float64), note=spaces.Text(9)
        )

        def reset(self, **options):
            super().reset(**options)
            return {"time": np.float64(1e9 + 1), "note": "hello"}, {}

        def step(self, action):
            return self.reset()[0], float(action), True, False, {}

    def rule(seen):
        return seen["time"] == 1e9 + 1 and seen["note"] == "hello"

    assert rlapp.evaluate(rule, 2, env=Precise).returns == [1, 1]


@pytest.mark.parametrize("as_method", [False, True])
def test_a_rule_with_a_memory_plays_one_episode_at_a_time_and_is_reset(as_method):
    class Counter:
        def __init__(self):
            self.counts = []

        def reset(self):
            self.counts.append(0)

        def __call__(self, observation):
            self.counts[-1] += 1
            return 0

    counter = Counter()
    rule = counter.__call__ if as_method else counter
    assert rlapp.evaluate(rule, 9, env=Corridor).lengths == counter.counts


def test_a_preset_names_its_environment_beside_a_run_too():
    run_dir = ROOT / "tests/fixtures/format-1/ppo"
    report = json.loads(
        run(run_dir, "--policy", "random", "--env", "acrobot", "--episodes", 1, "--json").stdout
    )
    assert report["env"] == "Acrobot-v1"


def test_a_rule_with_no_signature_plays():
    native, plain = (
        rlapp.evaluate(rule, 2, env="Pendulum-v1").returns
        for rule in (operator.itemgetter(0), lambda seen: seen[0])
    )
    assert native == plain


@pytest.mark.parametrize("name", ["randm", "rules.balance"])
def test_a_misspelt_rival_is_told_what_can_be_named(name):
    with pytest.raises(rlapp.UsageError, match="`random`, or a function as `module:function`"):
        rlapp.evaluate("random", 1, env=Corridor, against=name)


def test_a_function_may_ask_for_the_mask_and_is_held_to_it():
    report = rlapp.evaluate(lambda board, mask: mask.argmax(), 4, env=TICTACTOE, opponent="perfect")
    assert report.wins == 0 and report.losses > 0
    with pytest.raises(rlapp.UsageError, match=r"returned 4 at step \d .* mask forbids"):
        rlapp.evaluate(lambda board: 4, 4, env=TICTACTOE)


@pytest.mark.parametrize("action", [2, -1, 0.5, None, "1", [0, 1], float("nan")])
def test_what_is_no_action_is_refused(action):
    with pytest.raises(rlapp.UsageError, match=r"at step 0 .* not an action of Discrete\(2\)"):
        rlapp.evaluate(lambda observation: action, 1, env=Corridor)


def test_a_function_that_raises_is_blamed_and_not_the_environment():
    with pytest.raises(
        rlapp.RlappError, match=r"(?s)`<lambda>` failed at step 0.*ZeroDivisionError"
    ):
        rlapp.evaluate(lambda observation: 1 // observation, 1, env=Corridor)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a RUN to score"),
        (["--policy", "random"], "no environment of its own"),
        (["--policy", "randm", "--env", "cartpole"], "`randm` is not a baseline"),
        (["--policy", f"{LEAN}x", "--env", "cartpole"], "has no `leanx`"),
        (["--policy", "tests.toy_envs:Cue", "--env", "cartpole"], "is not a function"),
        (
            ["--policy", LEAN.replace("lean", "played_in_gymnasium"), "--env", "cartpole"],
            "one argument",
        ),
        (["--policy", "random", "--env", "cartpole", "--last"], "are for a run"),
        (["random", "--env", "cartpole"], "give --policy random"),
        (["--policy", "random", "--env", "cartpole", "--against", "nowhere"], "nowhere"),
    ],
)
def test_bad_usage(arguments, message):
    result = run(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_difference_is_that_of_a_paired_t_test():
    arguments = ("--policy", LEAN, "--env", "cartpole", "--against", "random", "--episodes", 60)
    report = json.loads(run(*arguments, "--json").stdout)
    against, theirs = report["against"], report["against"]["report"]
    assert theirs["seeds"] == report["seeds"]
    assert theirs["returns"] == rlapp.evaluate("random", 60, env="cartpole").returns
    test = stats.ttest_rel(report["returns"], theirs["returns"])
    assert against["difference"] == pytest.approx(report["mean"] - theirs["mean"])
    assert against["ci95"] == pytest.approx(list(test.confidence_interval()), rel=1e-5)
    assert against["significant"] and test.pvalue < 0.05
    assert "It is better than random, by more than noise." in run(*arguments).stdout


@pytest.mark.parametrize(
    ("differences", "significant", "words"),
    [
        ([0, 0, 0], False, "the same as"),
        ([5], False, "too few"),
        ([1] * 5, False, "too few"),
        ([1] * 6, True, "better than"),
        ([3, -2, 1, -1], False, "may be noise"),
        ([-3, -2, -4, -3], True, "worse than"),
    ],
)
def test_the_verdict(differences, significant, words):
    def report(returns):
        return EvalReport(returns, [], "greedy", 0, seeds=list(range(len(returns))))

    comparison = Comparison.between(report(differences), report([0] * len(differences)), "it")
    assert comparison.significant == significant
    assert words in comparison.verdict


def test_a_rival_plays_in_the_policys_environment_and_keeps_its_own_frames():
    policy = FakePolicy(
        Corridor, frame_stack=3, env_kwargs={"length": 7}, eval={"max_episode_steps": 5}
    )
    rival = FakePolicy(Corridor, env_kwargs={"length": 2})
    for other in (rival, lambda observation: int(observation)):
        report = rlapp.evaluate(policy, 3, against=other)
        assert report.against.report.returns == report.returns == [5, 5, 5]
    assert rival.config.eval.max_episode_steps is None


def test_a_stored_run_as_the_rival_and_as_a_baselines_environment():
    stored = ROOT / "tests/fixtures/format-1/ppo"
    report = json.loads(
        run(stored, "--policy", "random", "--against", stored, "--episodes", 3, "--json").stdout
    )
    assert report["against"]["report"]["returns"] == rlapp.evaluate(stored, 3).returns
    with pytest.raises(rlapp.CheckpointError, match="for other spaces than those of Corridor"):
        rlapp.evaluate("random", 3, env=Corridor, against=stored)
