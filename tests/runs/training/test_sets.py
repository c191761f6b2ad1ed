"""Sets of things: their rows share weights, come in any order and number, and may be picked."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from gymnasium import spaces

import rlapp
from examples.environments.ferry_set import Ferry
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.sequences import with_padding
from rlapp.spaces.sets import differs_only_in_rows, suggested_set
from tests.defaults import conftest
from tests.learners import TD3, make_config, small_settings
from tests.runs.export.test_export import FORMATS, open_model, write_random_policy
from tests.toy_envs import sets
from tests.toy_envs.teams import game_id

cli = conftest.cli

FERRY = "examples.environments.ferry_set:Ferry"
OFFERS, CROWD, MARKET = (f"{sets.__name__}:{name}" for name in ("Offers", "Crowd", "MarketAtOnce"))
PICKS = {"env": FERRY, "network": {"picks": "waiting"}}
MEMORY = {"env": FERRY, "network": {"picks": "waiting", "recurrent": True, "memory_size": 4}}
CASES = {
    "ppo": PICKS,
    "reinforce": PICKS | {"agent": "reinforce"},
    "dqn": PICKS | {"agent": "dqn"},
    "memory": MEMORY,
    "dqn_memory": MEMORY | {"agent": "dqn"},
    "items": {"env": CROWD, "network": {"items": "observation"}},
    "own_agent": {"env": CROWD, "agent": TD3, "network": {"items": "observation"}},
    "sequence": {"env": OFFERS, "network": {"picks": "offers", "max_items": 10}},
    "team": {"env": MARKET, "network": {"picks": "stalls"}},
    "team_of_one_role": {
        "env": MARKET,
        "env_kwargs": {"porter": False},
        "network": {"picks": "stalls"},
    },
}


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    return cache(lambda case: write_random_policy(tmp_path_factory.mktemp(case) / "c", CASES[case]))


@pytest.fixture(scope="module")
def ferry(tmp_path_factory):
    more = {"num_envs": 32, "num_workers": 0, "eval__every": 0, "eval__episodes": 2}
    settings = small_settings("ppo", **more, ppo__learning_rate=0.01, ppo__gamma=0.5)
    settings |= {"network.picks": "waiting", "steps": 10_000}
    return rlapp.train(FERRY, run_dir=tmp_path_factory.mktemp("ferry"), settings=settings).run_dir


def queues(places, count=12):
    env = Ferry(places)
    return [(x, info["action_mask"]) for x, info in (env.reset(seed=n) for n in range(count))]


def best_trip(observation):
    """A written rule: the passenger who pays most now."""
    jetty, fare = observation["waiting"].T
    return int(
        np.append(np.where(fare > 0, fare - abs(jetty - observation["ferry"]), -9), 0).argmax()
    )


@pytest.mark.parametrize("places", [6, 20])
def test_picks_are_learned_and_serve_a_queue_of_any_length(ferry, places):
    report = rlapp.evaluate(ferry, 30, env_kwargs={"places": places}, against=best_trip)
    assert report.mean > 0.85 * report.against.report.mean > 3


def test_no_weight_or_statistic_belongs_to_one_row(ferry):
    weights = find_checkpoint(ferry).weights()
    assert not any({6, 7, 12} & set(x.shape) for x in weights.values())
    [mean] = (x for name, x in weights.items() if name.endswith("waiting/mean"))
    assert mean.ravel() == pytest.approx([0.5, 0.5], abs=0.02)  # Empty places do not count.


@pytest.mark.slow_except("ppo")
@pytest.mark.parametrize("case", ["ppo", "reinforce", "dqn", "memory", "dqn_memory"])
def test_order_changes_nothing_and_a_masked_pick_is_never_chosen(untrained, case):
    policy, rng, chosen = rlapp.load(untrained(case)), np.random.default_rng(0), set()
    for seen, mask in queues(6):
        order, mask[6] = np.append(rng.permutation(6), 6), mask.sum() == 1  # It must pick a row.
        plain = policy.explain(seen, mask)
        mixed = policy.explain(seen | {"waiting": seen["waiting"][order[:6]]}, mask[order])
        assert (order[mixed.action], mixed.value) == pytest.approx(
            (plain.action, plain.value), abs=1e-4
        )
        mask[plain.action] = mask.sum() == 1
        assert all(mask[policy.act(seen, mask, stochastic=n > 0)] for n in range(20))
        chosen.add(int(plain.action))
    assert len(chosen) > 2


def test_a_row_is_read_in_the_light_of_the_others(untrained):
    policy, mask = rlapp.load(untrained("ppo")), np.ones(7, bool)
    waiting, odds = np.random.default_rng(0).random((6, 2), np.float32), []
    for last in (0.1, 0.9):
        waiting[-1] = last
        found = policy.explain({"ferry": np.float32([0.5]), "waiting": waiting}, mask).probabilities
        odds.append(found[0] / found[1])
    assert abs(np.log(odds[0] / odds[1])) > 1e-3


def test_empty_places_change_nothing(ferry):
    policy, short = rlapp.load(ferry), queues(6)
    seen = [x | {"waiting": np.pad(x["waiting"], [(3, 0), (0, 0)])} for x, _ in short]
    masks, expected = [np.pad(x, (3, 0)) for _, x in short], [policy.act(*x) + 3 for x in short]
    assert list(map(policy.act, seen, masks)) == expected
    assert policy.act_batch(seen, masks).tolist() == expected


@pytest.mark.slow_except("own_agent")
@pytest.mark.parametrize("case", ["items", "own_agent"])
def test_items_have_no_order(untrained, case):
    policy, crowd = rlapp.load(untrained(case)), np.random.default_rng(0).random((9, 2), np.float32)
    action = policy.act(crowd)
    assert policy.act(crowd[::-1]) == pytest.approx(action, abs=1e-5)
    assert (policy.act(crowd[:5]) != action).any()


@pytest.mark.slow_except("ppo-litert")
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("case", ["ppo", "dqn", "dqn_memory", "items"])
def test_an_export_takes_any_number_of_rows(untrained, cli, tmp_path, case, format_name):
    command = ("export", untrained(case), f"--format={format_name}", "-o", tmp_path / "m", "--json")
    shapes = {port["name"]: port["shape"] for port in cli(*command).json["inputs"]}
    model, policy = open_model(format_name, tmp_path / "m"), rlapp.load(untrained(case))
    for places in (1, 11):
        seen, masks = zip(*queues(places), strict=True)
        inputs = {f"observation_{key}": np.array([x[key] for x in seen]) for key in seen[0]}
        inputs["action_mask"] = np.array(masks)
        if "memory" in shapes:
            inputs["memory"] = np.zeros((len(seen), 4), np.float32)
        if case == "items":
            seen, masks = inputs["observation_waiting"], None
            inputs = {"observation": seen}
        policy.reset()
        expected = policy.act_batch(list(seen), masks)
        np.testing.assert_allclose(model(**inputs)["action"], expected, atol=1e-4)
    assert [None, None, 2] in shapes.values()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "form"), [("ppo", "tuple"), ("reinforce", "stack"), ("dqn", "dicts")]
)
def test_a_sequence_is_picked_from_with_no_mask(train, agent, form):
    """`Offers` raises on a pick beyond its things."""
    more = {"network__picks": "offers", "network__max_items": 10, f"{agent}__learning_rate": 0.01}
    run_dir = train(agent, OFFERS, steps=3000, num_envs=8, env_kwargs__form=form, **more).run_dir
    policy, env, best = rlapp.load(run_dir), sets.Offers(most=8, form=form), 0
    for seed in range(40):
        action = policy.act(env.reset(seed=seed)[0])
        best += env.offers[action, 0] / env.offers[:, 0].max()
    assert best > 0.9 * 40


def test_a_sequence_is_a_set_without_being_told_and_a_longer_one_is_refused(tmp_path):
    policy = rlapp.load(
        write_random_policy(tmp_path / "c", {"env": OFFERS, "env_kwargs": {"actions": 1}})
    )
    offers = tuple(np.random.default_rng(0).random((65, 2), np.float32))
    values = [
        policy.explain({"day": 0, "offers": x}).value
        for x in (offers[:64], offers[63::-1], offers[:9], ())
    ]
    assert values[0] == pytest.approx(values[1], abs=1e-5) and len({*values[1:]}) == 3
    with pytest.raises(rlapp.UsageError, match=r"65 things.*max_items is 64"):
        policy.act({"day": 0, "offers": offers})


def test_picks_from_a_sequence_stay_among_its_things_whatever_their_number(untrained):
    policy, env = rlapp.load(untrained("sequence")), sets.Offers()
    seen = [env.reset(seed=seed)[0] for seed in range(20)]
    batch = {"day": np.zeros(20, int), "offers": tuple(x["offers"] for x in seen)}
    assert policy.act_batch(batch).tolist() == list(map(policy.act, seen))
    assert (policy.act_batch(seen, stochastic=True) < list(map(len, batch["offers"]))).all()
    assert rlapp.evaluate(policy, 8, env_kwargs={"most": 10, "actions": 10}).lengths == [4] * 8
    with_another_action = replace(policy.description, action_space=spaces.Discrete(11))
    assert not differs_only_in_rows(policy.description, with_another_action, policy.config)


def test_training_refuses_a_longer_sequence(train):
    with pytest.raises(rlapp.RlappError, match="max_items is 3"):
        train("ppo", OFFERS, network__max_items=3, env_kwargs__actions=1)


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_an_export_takes_a_sequence_as_padded_rows(untrained, cli, tmp_path, format_name):
    path = untrained("sequence")
    assert cli("export", path, f"--format={format_name}", "-o", tmp_path / "m").status == 0
    model, policy, env = open_model(format_name, tmp_path / "m"), rlapp.load(path), sets.Offers()
    assert "rows of zeros" in json.loads((tmp_path / "m.json").read_text())["inputs"][1]["meaning"]
    for seed in range(10):
        seen, rows = env.reset(seed=seed)[0], np.zeros((1, 10, 3), np.float32)
        rows[0, : len(env.offers)] = np.insert(env.offers, 0, 1, axis=1)
        action = model(observation_day=np.array([0]), observation_offers=rows)["action"]
        assert action[0] == policy.act(seen)


@pytest.mark.parametrize("case", ["team", pytest.param("team_of_one_role", marks=pytest.mark.slow)])
def test_a_team_plays_with_another_number_of_rows(untrained, case):
    policy, rules = rlapp.load(untrained(case)), sets.Market(stalls=7)
    report = rlapp.evaluate(policy, 1, env_kwargs={"stalls": 7})
    rules.begin(report.seeds[0])
    total = 0
    for _ in range(4):
        total += rules.stalls[policy.act(rules.observe("buyer"), agent="buyer"), 0]
        rules.next_round()
    assert report.agent_returns["buyer"] == pytest.approx(total)


@pytest.mark.slow
def test_rivals_meet_earlier_selves_and_other_runs_on_more_rows(train):
    more = {"env_kwargs__rivals": True, "eval__env_kwargs": {"stalls": 7}, "eval__every": 128}
    run_dir = train("ppo", MARKET, steps=256, network__picks="stalls", **more).run_dir
    assert "eval/against/earlier" in read_metrics(run_dir)[-1]
    report = rlapp.evaluate(run_dir, 2, opponent=run_dir, stochastic=False)
    assert report.env_kwargs["stalls"] == 7 and report.wins + report.draws + report.losses == 2


@pytest.mark.slow
@pytest.mark.parametrize("in_turns", [False, True])
def test_one_role_picks_from_a_sequence(train, in_turns):
    more = {"network__picks": "stalls", "ppo__learning_rate": 0.01, "num_envs": 16}
    game = game_id(sets.Market, in_turns)
    run_dir = train("ppo", game, steps=8000, env_kwargs__closing=True, **more).run_dir
    report = rlapp.evaluate(run_dir, 40, against=sets.best_stall, stochastic=False)
    assert report.agent_returns == pytest.approx(report.against.report.agent_returns, rel=0.1)


def test_an_agent_with_a_head_of_its_own_is_told_that_it_cannot_pick(train):
    with pytest.raises(rlapp.UsageError, match=r"without `make_head`.*PPO"):
        train("muzero", FERRY, network__picks="waiting")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "target", "key", "larger"),
    [("dqn", FERRY, "waiting", {"places": 9}), ("ppo", MARKET, "stalls", {"stalls": 9})],
)
def test_training_is_scored_on_more_rows_with_its_latest_weights(train, agent, target, key, larger):
    scored = []

    class Check(rlapp.Callback):
        def on_update(self, run):
            scored.append(rlapp.evaluate(run.policy, 8).returns)

    more = {"eval__env_kwargs": larger, "network__picks": key, f"{agent}__learning_rate": 0.01}
    run_dir = train(agent, target, [Check()], steps=256, **more).run_dir
    assert scored[0] != scored[-1] == rlapp.evaluate(rlapp.load(run_dir, last=True), 8).returns


@pytest.mark.parametrize(
    ("target", "setting", "key", "cause"),
    [
        (FERRY, "picks", "wating", "not in the observation.*would do: waiting"),
        (FERRY, "items", "ferry", r"the shape \(1,\).*would do: waiting"),
        (CROWD, "picks", "observation", "a Discrete action.*No key would do"),
        (MARKET, "items", "shops", "would do: stalls"),
    ],
)
def test_a_key_that_does_not_fit_is_refused_with_those_that_would(
    train, target, setting, key, cause
):
    with pytest.raises(rlapp.UsageError, match=cause):
        train("ppo", target, **{f"network__{setting}": key})


@pytest.mark.slow_except("Ferry")
@pytest.mark.parametrize(
    ("target", "setting"),
    [
        (FERRY, "network.picks=waiting"),
        (CROWD, "network.items=observation"),
        (MARKET, "network.picks=stalls"),
    ],
)
def test_the_check_suggests_it_until_it_is_set(cli, target, setting):
    assert setting in cli("check-env", target).said
    assert "in no order" not in cli("check-env", target, f"--set={setting}").said


def test_picks_are_suggested_for_a_sequence_that_has_fewer_actions_than_places():
    env = sets.Offers()
    description = EnvDescription(with_padding(env.observation_space, 64, None), env.action_space)
    assert suggested_set(description, make_config("ppo")) == ("network.picks", "offers")


@pytest.mark.slow
def test_a_diagnosis_suggests_it(train, cli):
    assert 'network.picks="waiting"' in cli("diagnose", train("ppo", FERRY).run_dir).said
