"""A score is over all rows and agents alike, and what training would get wrong is refused."""

import json

import numpy as np
import pytest

import rlapp
from tests.defaults import rows_envs
from tests.defaults.rows_envs import copy_it

ENVS = rows_envs.__name__


def scored(name, episodes, policy=copy_it, env_kwargs=None, **more):
    return rlapp.evaluate(policy, episodes, env=f"{ENVS}:{name}", env_kwargs=env_kwargs, **more)


def trained(folder, name, steps=256, **settings):
    """The values that it logged, by tag."""
    settings = {"num_envs": 4, "eval.every": 0, "ppo.rollout_steps": 16, "xla": "never"} | settings
    target = f"{ENVS}:{name}"
    rlapp.train(target, steps=steps, run_dir=folder, settings=settings)
    logged = {}
    for line in (folder / "metrics.jsonl").read_text().splitlines():
        for tag, value in json.loads(line).items():
            logged.setdefault(tag, []).append(value)
    return logged


@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.parametrize(("asked", "played"), [(1, 5), (7, 10), (15, 15)])
def test_every_row_counts_equally_whatever_the_count(asked, played, coupled):
    report = scored("FiveTills", asked, env_kwargs={"graded": True, "coupled": coupled})
    assert (report.mean, report.episodes, report.success_rate) == (9, played, 1)


@pytest.mark.parametrize("policy", [copy_it, "random"])
def test_like_rows_give_the_count_that_was_asked_for(policy):
    few, many = (scored("Tills", count, policy) for count in (3, 21))
    assert (few.episodes, many.episodes, few.returns) == (3, 21, many.returns[:3])


def test_a_seed_replays_its_row():
    report = scored("FiveTills", 10, "random", {"graded": True})
    for seed, total in zip(report.seeds, report.returns, strict=True):
        again = scored("FiveTills", 1, "random", {"graded": True}, episode_seed=seed)
        assert again.returns == [total]


def test_a_run_is_scored_on_all_its_rows_and_every_episode_has_its_options(tmp_path):
    options = {"reset_options": {"bonus": 10}, "eval.reset_options": {"bonus": 100}}
    logged = trained(tmp_path, "Tills", env_kwargs={"graded": True, "flat": True}, **options)
    assert logged["rollout/ep_rew_mean"][-1] == pytest.approx(3 * 12.5)
    assert logged["eval/mean_reward"] == [3 * 102.5]
    assert logged["rollout/success_rate"][-1] == 1
    assert rlapp.evaluate(tmp_path, 6, stochastic=True).mean == 3 * 102.5


def test_masked_info_counts_only_the_rows_that_have_it(tmp_path):
    logged = trained(tmp_path, "Receipts")
    assert (logged["info/episode.r"][-1], logged["eval/info/episode.r"]) == (7, [7])
    assert (logged["rollout/success_rate"][-1], logged["eval/success_rate"]) == (0.5, [0.5])


def test_an_episode_that_says_nothing_has_not_succeeded(tmp_path):
    logged = trained(tmp_path, "Lottery", **{"eval.episodes": 200})
    assert logged["rollout/success_rate"][-1] == pytest.approx(0.2, abs=0.12)
    assert logged["eval/success_rate"][-1] == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize("late", ["false", "true"])
def test_a_vector_that_resets_at_once_must_say_so(cli, project, late):
    outcome = cli("train", f"{ENVS}:Hasty", f"--env-kwarg=late={late}", "--steps=256")
    assert outcome.refuses("autoreset_mode")


def test_a_vector_in_the_default_mode_need_not_say_so(tmp_path):
    logged = trained(tmp_path, "Undeclared", env_kwargs={"flat": True})
    assert (logged["rollout/ep_rew_mean"][-1], logged["eval/mean_reward"]) == (3, [3])


@pytest.mark.parametrize("own", [False, True])
def test_instances_that_differ_are_new_in_every_episode(own):
    report = scored("Serial", 40, env_kwargs={"own": own})
    assert len(set(report.returns)) == 40


def test_a_score_is_not_of_the_instances_of_training(tmp_path):
    seen = set()

    class Spy(rlapp.Callback):
        def on_update(self, run):
            seen.update(run.call_env("drawn"))

    settings = {"num_envs": 4, "eval.episodes": 0, "ppo.rollout_steps": 16}
    rlapp.train(f"{ENVS}:Serial", steps=64, run_dir=tmp_path, settings=settings, callbacks=[Spy()])
    returns = rlapp.evaluate(tmp_path, 20).returns
    assert len(seen) == 4 and not np.isclose(np.c_[list(seen)], returns, rtol=1e-6).any()


@pytest.mark.parametrize(("rule", "lead"), [("zero-sum", 4), ("shares", 2)])
def test_rivals_are_scored_against_an_opponent(rule, lead):
    """Random play misses half of eight coins."""
    skilled, unskilled = (scored("Table", 60, x, {"rule": rule}) for x in (copy_it, "random"))
    assert skilled.mean == pytest.approx(lead, rel=0.15) and abs(unskilled.mean) < lead / 4
    assert skilled.wins >= 57 and skilled.losses == 0


@pytest.mark.slow
def test_a_run_of_rivals_meets_another(tmp_path):
    logged = trained(tmp_path, "Table", env_kwargs={"rule": "zero-sum"})
    assert "eval/wins" in logged
    assert rlapp.evaluate(tmp_path, 4, opponent=tmp_path).draws == 4
    with pytest.raises(rlapp.UsageError, match="act at once"):
        rlapp.evaluate(tmp_path, 4, opponent="minimax")


def test_partners_have_no_opponent_and_get_their_options(tmp_path):
    report = scored("Table", 4, env_kwargs={"rule": "own"})
    assert (report.mean, report.wins) == (8, None)
    with pytest.raises(rlapp.UsageError, match="no opponent"):
        scored("Table", 4, env_kwargs={"rule": "own"}, opponent="random")
    options = {"reset_options": {"wage": 2}, "eval.reset_options": {"wage": 5}}
    logged = trained(tmp_path, "Table", env_kwargs={"rule": "flat"}, **options)
    assert (logged["rollout/ep_rew_mean"][-1], logged["eval/mean_reward"]) == (16, [40])


def test_pay_after_leaving_is_scored_and_trained_on(tmp_path):
    report = scored("Table", 2, env_kwargs={"rule": "pension"})
    assert report.agent_returns == {"north": 8, "south": 3}
    logged = trained(tmp_path, "Table", env_kwargs={"rule": "pension"}, xla="auto")
    assert logged["rollout/reward_max"][-1] == 3


@pytest.mark.parametrize(
    ("rule", "cause"), [("shared", "partners"), ("gift", "partners"), ("early", "plays on")]
)
def test_turns_that_self_play_cannot_learn_are_refused(cli, project, rule, cause):
    command = ("train", f"{ENVS}:Turns", "--agent=muzero", f"--env-kwarg=rule={rule}")
    assert cli(*command, "--steps=256").refuses(cause, "Leave out --agent")


@pytest.mark.parametrize(
    ("rule", "north", "south"),
    [("shared", 8, 8), ("gift", 12, 12), ("points", 4, 4), ("toll", 3.2, 3.2)],
)
def test_turns_that_are_not_zero_sum_pay_each_its_own(rule, north, south):
    report = scored("Turns", 4, env_kwargs={"rule": rule})
    assert report.agent_returns == pytest.approx({"north": north, "south": south})
    assert report.wins is None


@pytest.mark.parametrize("rule", ["points", "toll"])
def test_with_self_play_asked_for_a_contest_need_not_be_zero_sum(project, rule):
    (project / "game.toml").write_text(f'env = "{ENVS}:Turns"\nagent = "muzero"\n')
    report = rlapp.evaluate(copy_it, 60, env="game.toml", env_kwargs={"rule": rule})
    assert report.mean == pytest.approx(1, abs=0.25) and report.losses == 0


def test_a_game_of_turns_gets_its_options(cli, project):
    (project / "game.toml").write_text(
        f'env = "{ENVS}:Turns"\nenv_kwargs.rule = "first"\nreset_options.wage = 6\n'
    )
    report = cli("eval", "--policy=random", "--env=game.toml", "--episodes=2", "--json").json
    assert report["agent_returns"] == {"north": 6, "south": 0}
