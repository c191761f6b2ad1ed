"""PettingZoo games of any shape: roles, the central critic, rivals, and what a run leaves."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium import spaces
from PIL import Image

import rlapp
from examples.environments.lighthouse_team import DARK, Lighthouse
from rlapp.configs.agent_lookup import self_play_agent
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.training.fit import resolve_for_training
from rlapp.spaces.roles import listed_roles, regrouped
from tests.defaults import conftest
from tests.envs.kinds import training_env
from tests.learners import TD3, make_config, make_learner, small_settings
from tests.toy_envs.teams import (
    LAMPS,
    Contest,
    Crew,
    CrewAtOnce,
    Quiz,
    QuizInTurns,
    Race,
    Shifts,
    game_id,
)

cli = conftest.cli

LIGHTHOUSE = "examples.environments.lighthouse_team:Lighthouse"
CREW = game_id(Crew)
STORED = Path(__file__).parents[2] / "fixtures" / "format-2" / "team"
QUICK = {"ppo__learning_rate": 0.01, "num_envs": 24, "num_workers": 0, "eval__episodes": 4}


def roles_of(run_dir):
    return {role.name: role.agents for role in find_checkpoint(run_dir).description.roles}


def inputs_of(run_dir, network):
    """How many numbers the first layer of each role's network reads."""
    weights = find_checkpoint(run_dir).weights()
    return [
        x.shape[0] for name, x in sorted(weights.items()) if f"/{network}/hidden0/kernel" in name
    ]


@pytest.fixture(scope="module")
def lighthouse(tmp_path_factory):
    settings = small_settings(
        "ppo", **QUICK, eval__every=0, eval__video_every=0, steps=8000, ppo__gamma=0.8
    )
    run_dir = tmp_path_factory.mktemp("lighthouse")
    return rlapp.train(LIGHTHOUSE, run_dir=run_dir, settings=settings).run_dir


def test_two_roles_agree_on_a_code(lighthouse):
    assert roles_of(lighthouse) == {"keeper": ("keeper",), "boat": ("boat_0", "boat_1")}
    report = rlapp.evaluate(lighthouse, 10)
    assert report.agent_returns == {"keeper": 5, "boat_0": 5, "boat_1": 5}
    assert (report.mean, report.wins, report.lengths) == (5, None, [10] * 10)
    assert read_metrics(lighthouse)[-1]["eval/agent_return/keeper"] == 5


def test_an_agents_name_picks_its_role(lighthouse):
    policy = rlapp.load(lighthouse)
    lamps = [policy.act(safe, agent="keeper") for safe in range(2)]
    for name in ("boat_0", "boat_1", "boat_7", "boat"):
        assert [policy.act(lamp, agent=name) for lamp in lamps] == [0, 1]
    assert policy.act_batch(np.array(lamps), agent="boat_1").tolist() == [0, 1]
    assert policy.explain(1, agent="keeper").action == lamps[1]
    for name, fault in ((None, "whose turn"), ("gull", "no agent `gull`")):
        with pytest.raises(rlapp.UsageError, match=f"{fault}.*keeper, boat_0, boat_1"):
            policy.act(0, agent=name)


def test_a_role_plays_for_more_agents_than_it_met(lighthouse):
    report = rlapp.evaluate(lighthouse, 2, env_kwargs={"boats": 3})
    assert report.agent_returns == dict.fromkeys(Lighthouse(3).possible_agents, 5)


def test_each_role_is_exported(lighthouse, cli, tmp_path):
    command = ("export", lighthouse, "--format=onnx", "-o", tmp_path / "team.onnx", "--json")
    written = cli(*command).json["roles"]
    assert written["boat"]["agents"] == ["boat_0", "boat_1"]
    assert all(role["check"]["real_observations"] for role in written.values())
    keeper, boat = (
        onnxruntime.InferenceSession(tmp_path / f"team-{x}.onnx") for x in ("keeper", "boat")
    )
    [lamps] = keeper.run(None, {"observation": np.arange(2)})
    assert DARK not in lamps and boat.run(None, {"observation": lamps})[0].tolist() == [0, 1]
    assert cli(*command).refuses("overwrites nothing")
    assert len(list(tmp_path.iterdir())) == 4


def test_a_video_has_a_frame_for_each_step_of_the_game(lighthouse, tmp_path):
    assert list((lighthouse / "videos").iterdir())
    rlapp.evaluate(lighthouse, 1, video=tmp_path / "team.gif")
    with Image.open(tmp_path / "team.gif") as video:
        assert video.n_frames == 1 + 10


def test_the_critic_sees_the_state_and_the_actor_does_not(lighthouse):
    assert inputs_of(lighthouse, "actor") == [3, 2]
    assert inputs_of(lighthouse, "critic") == [3 + 6, 2 + 6]


def test_without_a_state_all_observations_stand_in_and_roles_go_by_name_or_choice():
    team = probe(EnvBuilder(CREW)).description.team
    assert team.state_size == (1 + 3) + (1 + 4) + (1 + 3)  # Each after a flag that it is there.
    assert listed_roles(team) == "scout (scout_0, scout_1); pilot (pilot)"
    chosen = regrouped(team, {"left": ["scout_0"]})
    assert listed_roles(chosen) == "left (scout_0); scout (scout_1); pilot (pilot)"


@pytest.mark.slow
@pytest.mark.parametrize(("central", "more"), [(True, 13), (False, 0)])
def test_a_run_takes_the_chosen_roles_and_critic_and_says_so(train, messages, central, more):
    roles = {"left": ["scout_0"]}
    run_dir = train("ppo", CREW, steps=96, roles=roles, ppo__central_critic=central).run_dir
    assert roles_of(run_dir) == {"left": ("scout_0",), "pilot": ("pilot",), "scout": ("scout_1",)}
    assert "left (scout_0); scout (scout_1); pilot (pilot)" in messages.text
    assert inputs_of(run_dir, "critic") == [3 + more, 4 + more, 3 + more]


@pytest.mark.parametrize(
    ("target", "roles", "cause"),
    [
        (CREW, {"all": ["scout_0", "pilot"]}, "whose spaces differ"),
        (CREW, {"a": ["scout_0"], "b": ["scout_0"]}, "twice"),
        (CREW, {"a": ["pilto"]}, "no agent.*pilot"),
        (CREW, {"a/b": ["pilot"]}, "a name of letters"),
        ("CartPole-v1", {"a": ["pilot"]}, "no PettingZoo game"),
    ],
)
def test_roles_that_cannot_be_are_refused(train, target, roles, cause):
    with pytest.raises(rlapp.UsageError, match=cause):
        train("ppo", target, roles=roles)


# The steps pay 1, 2, 4 and so on. Each has a move's round, its reward, and the next move's round.
TRANSITIONS = {
    False: {
        "early": {(0, 1 + 2 + 4 + 8, None)},
        "steady": {(0, 1, 1), (1, 2, 2), (2, 4, 3), (3, 8, None)},
        "late": {(2, 4 + 8, None)},
    },
    True: {  # The moves are by early, steady, steady, steady, late and steady.
        "early": {(0, 63, None)},
        "steady": {(0, 2, 1), (1, 4, 2), (2, 8 + 16, 3), (3, 32, None)},
        "late": {(2, 16 + 32, None)},
    },
}


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("in_turns", [False, True])
def test_a_move_is_paid_all_that_comes_until_the_next_even_after_leaving(in_turns):
    game, expected = game_id(Shifts, in_turns), TRANSITIONS[in_turns]
    more = {"num_envs": 3, "dqn__rollout_steps": 5, "dqn__learning_starts": 1000}
    with training_env(game, **small_settings("dqn", **more)) as env:
        learner = make_learner(make_config("dqn", **more), env)
        learner.advance(8)
    for role, replica in learner.replicas_on(0).items():
        steps = tf.nest.map_structure(np.ravel, replica.buffer.latest(20))
        after = np.where(steps.terminated, None, steps.next_observation["observation"])
        found = zip(steps.observation["observation"], steps.reward, after, strict=True)
        assert set(found) == expected[role]
    totals = {role: sum(paid for _, paid, _ in moves) for role, moves in expected.items()}
    assert rlapp.evaluate("random", 2, env=game).agent_returns == totals


@pytest.mark.parametrize(
    ("rule", "players", "in_turns", "is_duel"),
    [
        ("zero-sum", 2, True, True),
        ("zero-sum", 3, True, False),
        ("zero-sum", 2, False, False),
        ("shared", 2, True, False),
        ("own", 2, True, False),
    ],
)
def test_only_two_who_take_turns_in_a_zero_sum_game_get_self_play(rule, players, in_turns, is_duel):
    given = {"env_kwargs": {"rule": rule, "players": players}}
    with Instances() as instances:
        config = resolve_for_training(game_id(Quiz, in_turns), given, None, instances)
    assert config.agent == (self_play_agent() if is_duel else "ppo")


def test_a_duel_with_roles_or_with_amounts_is_left_to_ppo():
    class Amounts(QuizInTurns):
        def action_space(self, agent):
            return spaces.Box(0, 3, ())

        def step(self, action):
            super().step(None if action is None else int(action))

    given = {"env_kwargs": {"rule": "zero-sum"}}
    with Instances() as instances:
        assert resolve_for_training(FACTORY_ENV, given, Amounts, instances).agent == "ppo"
        given["roles"] = {"first": ["ann"]}
        assert resolve_for_training(game_id(Quiz, True), given, None, instances).agent == "ppo"


@pytest.mark.parametrize(
    ("stakes", "sides"),
    [
        ({"player_0": 1, "player_1": -1, "dealer": 0}, (0, 1, -1)),
        ({"player_0": 1, "player_1": -1, "player_2": 1, "player_3": -1}, (0, 1, 0, 1)),
        ({"north": 1, "east": -1, "south": 1, "west": -1}, (0, 1, 0, 1)),
        ({"hare": 3, "hound_0": -1, "hound_1": -2}, (0, 1, 1)),
    ],
)
def test_sides_follow_the_pay(stakes, sides):
    arguments = {"env": game_id(Contest), "env_kwargs": {"stakes": stakes}}
    builder = EnvBuilder.from_config(make_config("ppo", **arguments), None)
    assert probe(builder).description.team.sides == sides
    report = rlapp.evaluate(np.argmax, 20, opponent="random", **arguments)
    assert report.losses == 0 and report.wins >= 18 and "dealer" not in report.agent_returns


def test_agents_who_never_win_together_are_rivals():
    assert rlapp.evaluate(np.argmax, 8, env=game_id(Race)).wins is not None


def test_a_mask_that_comes_late_is_refused_and_not_ignored():
    class Late(CrewAtOnce):
        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], {}

    with pytest.raises(rlapp.RlappError, match="had none after `reset`"):
        rlapp.evaluate("random", 1, env=lambda: Late(masks=True))


@pytest.mark.slow
def test_the_default_agent_of_a_duel_trains(tmp_path):
    given = {"rule": "zero-sum"}
    settings = {"eval.episodes": 2, "xla": "never"}
    rlapp.train(
        game_id(Quiz, True), steps=256, env_kwargs=given, run_dir=tmp_path, settings=settings
    )
    assert find_checkpoint(tmp_path).description.players == 2
    assert rlapp.evaluate(tmp_path, 4, opponent="random").lengths == [8] * 4


@pytest.mark.slow
@pytest.mark.parametrize(("in_turns", "players"), [(False, 2), (True, 3)])
def test_rivals_are_scored_against_fixed_opponents_and_earlier_selves(
    train, cli, in_turns, players
):
    given = {"rule": "zero-sum", "players": players}
    more = QUICK | {"eval__every": 3000, "eval__episodes": 12}
    run_dir = train(
        "ppo", game_id(Quiz, in_turns), steps=6000 * (players - 1), env_kwargs=given, **more
    ).run_dir
    rows = [row for row in read_metrics(run_dir) if "eval/score" in row]
    assert {"eval/against/random", "eval/against/earlier"} <= rows[0].keys()
    assert find_checkpoint(run_dir).score == pytest.approx(max(row["eval/score"] for row in rows))
    report = cli("eval", run_dir, "--opponent=random", "--episodes=60", "--json").json
    assert report["wins"] >= 57 and (report["wins"] + report["draws"], report["losses"]) == (60, 0)
    # Each random rival misses two lamps in three.
    lead = 4 * 2 / 3 * (players - 1)
    assert list(report["agent_returns"].values()) == pytest.approx([lead] * players, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "in_turns", "options", "steps"),
    [
        ("dqn", False, {"masks": True}, 3000),
        ("pqn", True, {}, 20_000),
        ("reinforce", True, {"masks": True}, 20_000),
        ("sac", False, {"continuous": True}, 6000),
        (TD3, True, {"continuous": True}, 9000),
    ],
)
def test_any_agent_learns_each_role_by_itself(train, agent, in_turns, options, steps):
    section, more = agent.rpartition(":")[2].lower(), {"learning_rate": 0.01, "gamma": 0.5}
    more |= {"updates_per_step": 0.5} if "continuous" in options else {}
    settings = {f"{section}__{key}": x for key, x in more.items()}
    settings |= {"env_kwargs": options, "num_envs": 12}
    run_dir = train(agent, game_id(Crew, in_turns), steps=steps, **settings).run_dir
    returns = rlapp.evaluate(run_dir, 20, stochastic=False).agent_returns
    assert returns == pytest.approx({"scout_0": 4, "pilot": 4, "scout_1": 2}, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("in_turns", [False, True])
def test_each_agent_has_a_memory_of_its_own(train, in_turns):
    given = {"recall": True}
    more = {"network__recurrent": True, "network__memory_size": 8, **QUICK}
    policy = rlapp.load(
        train("ppo", game_id(Crew, in_turns), steps=30_000, env_kwargs=given, **more).run_dir
    )
    assert rlapp.evaluate(policy, 10).agent_returns == {"scout_0": 4, "pilot": 4, "scout_1": 2}
    for lamps in (LAMPS, 0 * LAMPS):
        assert [policy.act(lamps[n], agent=f"scout_{n}") for n in range(2)] == [0, 1]


def with_masks_and_memory(train, agent, in_turns, **more):
    more |= {"network__recurrent": True, "network__memory_size": 4, "env_kwargs__masks": True}
    return train(agent, game_id(Crew, in_turns), num_envs=6, steps=288, **more)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_every_role_goes_on_from_where_it_was_saved(train, agent):
    run_dir = with_masks_and_memory(train, agent, True, num_workers=2, eval__episodes=0).run_dir
    before = find_checkpoint(run_dir, last=True)
    counts = {k: x for k, x in before.training().items() if re.fullmatch("engine/.*/steps", k)}
    rlapp.train(resume=run_dir, steps=384, settings={"num_workers": 0})
    after = find_checkpoint(run_dir, last=True).training()
    assert {name.split("/")[1] for name in counts} == {"scout", "pilot"}
    assert all(count < after[name] < 2 * count for name, count in counts.items())


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "in_turns"), [("ppo", True), ("dqn", False)])
def test_workers_change_nothing(train, agent, in_turns):
    alone, shared = (
        with_masks_and_memory(train, agent, in_turns, name=str(x), num_workers=x) for x in (0, 2)
    )
    assert alone.weights_sha256 == shared.weights_sha256


def test_a_team_from_before_roles_keeps_its_one_policy_and_its_critic(tmp_path):
    policy = rlapp.load(STORED)
    assert policy.checkpoint.format_version == 2
    *steps, score = map(json.loads, STORED.with_suffix(".jsonl").read_text().splitlines())
    for step in steps:
        for agent in (None, "red", "blue"):
            assert policy.act(step["observation"], agent=agent) == step["action"]
        assert policy.explain(step["observation"]).value == pytest.approx(step["value"], abs=1e-4)
    assert rlapp.evaluate(policy, 4).agent_returns == pytest.approx(score)

    run_dir = shutil.copytree(STORED, tmp_path / "run")
    assert rlapp.train(resume=run_dir, steps=1056, trust=True).steps == 1056
    before, after = (find_checkpoint(x, last=True).weights() for x in (STORED, run_dir))
    assert {k: x.shape for k, x in after.items()} == {k: x.shape for k, x in before.items()}
    assert rlapp.load(run_dir, last=True).act(steps[0]["observation"]) in (0, 1)
