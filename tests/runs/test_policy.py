"""`Policy.act_batch` and `Policy.explain`."""

import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector.utils import concatenate, create_empty_array

import rlapp
from rlapp.configs.search_settings import SearchSettings
from rlapp.core.agent_factory import make_agent
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.compiled.registry import find_builtin_copy
from rlapp.envs.games.tictactoe import TicTacToeEnv
from rlapp.parts import explain_search
from rlapp.policy import acting
from rlapp.runs.policy import Policy
from tests import toy_envs
from tests.core.search.search_models import TableModel
from tests.learners import TD3, make_config


def random_policy(agent, env, **settings):
    """With weights that make its choices differ."""
    config = make_config(agent, xla="auto", **settings)
    made = make_agent(EnvAdapter(env, "toy").description, config)
    rng = np.random.default_rng(0)
    for weight in tf.nest.flatten(made.variables["networks"]):
        weight.assign_add(rng.normal(0, 0.3, weight.shape).astype(np.float32))
    return Policy.of(made, 0, "/CPU:0")


def starts(env, count):
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(count)), strict=True)
    return list(observations), [info.get("action_mask") for info in infos]


@pytest.mark.parametrize(
    ("agent", "toy"),
    [
        ("ppo", toy_envs.NestedObservation),
        ("ppo", toy_envs.DictAction),
        ("ppo", toy_envs.OneOfObservation),
        ("ppo", toy_envs.TextObservation),
        ("dqn", toy_envs.MaskedGrid),
        ("sac", toy_envs.Float64Action),
        ("muzero", toy_envs.Masked),
    ],
)
def test_a_batch_gets_the_actions_that_each_would_alone(agent, toy, monkeypatch):
    monkeypatch.setattr(acting, "_MOST_ROWS", 4)
    env = toy()
    policy, (observations, masks) = random_policy(agent, env), starts(env, 11)
    alone = list(map(policy.act, observations, masks))
    expected = concatenate(env.action_space, alone, create_empty_array(env.action_space, 11))
    space, masks = env.observation_space, None if masks[0] is None else masks
    for batch in (observations, concatenate(space, observations, create_empty_array(space, 11))):
        found = policy.act_batch(batch, masks)
        tf.nest.map_structure(
            lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6, strict=True), found, expected
        )
    assert len(tf.nest.flatten(policy.act_batch([], masks and []))[0]) == 0


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_each_row_has_its_own_memory_and_explain_leaves_it_alone(agent):
    policy = random_policy(agent, toy_envs.Aim(), network__recurrent=True)
    steps = np.random.default_rng(0).random(
        (4, 3, *toy_envs.Aim.observation_space.shape), np.float32
    )
    new_episode = np.zeros((4, 3), bool)
    new_episode[2, 1] = True
    together = [
        policy.act_batch(x, episode_starts=new) for x, new in zip(steps, new_episode, strict=True)
    ]
    with pytest.raises(rlapp.UsageError, match="remembers 3 episodes"):
        policy.act_batch(steps[0, :2])
    anew = policy.act_batch(steps[0, :2], episode_starts=[True, True])
    np.testing.assert_allclose(anew, together[0][:2], atol=1e-5)
    for row in range(3):
        for t in range(4):
            if t == 0 or new_episode[t, row]:
                policy.reset()
            explained = policy.explain(steps[t, row])
            np.testing.assert_allclose(policy.act(steps[t, row]), together[t][row], atol=1e-5)
            shown = explained.mean if agent == "ppo" else explained.action
            np.testing.assert_allclose(shown, together[t][row], atol=1e-5)


def test_a_bad_batch_is_refused():
    env = toy_envs.Masked()
    policy, (observations, masks) = random_policy("ppo", env), starts(env, 3)
    spoilt = np.array(observations)
    spoilt[1, 2] = np.nan
    for arguments, message in [
        ((observations[0], masks), "shape of a single one. Give each array a first axis"),
        ((None, masks), "first axis for the batch"),
        ((spoilt, masks), r"observation 1: `observation\[2\]` is NaN"),
        ((observations,), "masks="),
        ((observations, masks[:2]), "one mask for each of the 3"),
        ((observations, masks, False, [True]), "3 flags"),
    ]:
        with pytest.raises(rlapp.UsageError, match=message):
            policy.act_batch(*arguments)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_probabilities_are_those_of_sampled_actions(agent):
    env = toy_envs.MaskedGrid()
    policy = random_policy(agent, env, **{"dqn__final_epsilon": 0.3} if agent == "dqn" else {})
    observation, info = env.reset(seed=0)
    mask, explained = info["action_mask"], policy.explain(observation, info["action_mask"])
    policy.reset(seed=0)
    drawn = policy.act_batch([observation] * 4000, [mask] * 4000, stochastic=True)
    shares = np.hstack([np.bincount(drawn[:, i], minlength=n) / 4000 for i, n in enumerate((4, 3))])
    np.testing.assert_allclose(explained.probabilities, shares, atol=0.03)
    np.testing.assert_array_equal(explained.action, policy.act(observation, mask))
    if agent == "dqn":
        for q_values, choice in zip(
            np.split(explained.q_values, [4]), explained.action, strict=True
        ):
            assert (q_values.argmax(), q_values.max()) == (choice, pytest.approx(explained.value))
        np.testing.assert_array_equal(np.isfinite(explained.q_values), np.hstack(mask))
    assert json.loads(json.dumps(explained.to_dict(), allow_nan=False))["value"] == explained.value


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_the_mean_and_spread_are_in_the_environments_units(agent):
    env = toy_envs.LopsidedAction()
    policy, (observation, _) = random_policy(agent, env, network__log_std=-3), env.reset(seed=0)
    explained = policy.explain(observation)
    policy.reset(seed=0)
    drawn = policy.act_batch([observation] * 4000, stochastic=True)
    np.testing.assert_allclose(explained.mean, policy.act(observation), strict=True)
    np.testing.assert_allclose(explained.std, drawn.std(axis=0), rtol=0.05)
    assert explained.probabilities is None


@pytest.mark.parametrize("agent", ["ppo", "dqn", "sac", TD3, "muzero"])
def test_values_follow_the_rewards_units(agent):
    env = toy_envs.Aim() if agent in ("sac", TD3) else toy_envs.Cue()
    policy, (observation, _) = random_policy(agent, env), env.reset(seed=0)
    before = policy.explain(observation)
    policy.agent.reward_normalizer.state()["variance"].assign(49)
    after = policy.explain(observation)
    assert before.value != 0 and after.value == pytest.approx(7 * before.value)
    if agent in ("dqn", "muzero"):
        np.testing.assert_allclose(after.q_values, 7 * before.q_values, rtol=1e-5)


@pytest.mark.slow
def test_alphazero_shows_the_win_that_it_sees():
    env = TicTacToeEnv()
    config = make_config(
        "alphazero", alphazero__simulations=300, alphazero__search="puct", xla="auto"
    )
    agent = make_agent(EnvAdapter(env, "game").description, config)
    agent.rules = find_builtin_copy("rlapp/TicTacToe-v0", {}, 1).known_rules()
    env.reset()
    for move in (0, 8, 2, 1):  # Taking 6 threatens 3 and 4 at once.
        observation, _, _, _, info = env.step(move)
    explained = Policy.of(agent, 0, "/CPU:0").explain(observation, info["action_mask"])
    assert explained.action == explained.best_line[0] == explained.visits.argmax() == 6
    assert [env.step(move)[1:3] for move in explained.best_line] == [
        (0, False),
        (0, False),
        (1, True),
    ]
    assert explained.visits.sum() == 300
    assert explained.q_values[6] > 0.7 and explained.q_values[0] == -np.inf


@pytest.mark.slow
def test_muzero_shows_the_samples_that_it_weighed():
    env = toy_envs.DictAction()
    policy = random_policy("muzero", env, muzero__chance_outcomes=12, muzero__simulations=12)
    explained = policy.explain(env.reset(seed=0)[0])
    assert len(explained.candidates) == len(explained.visits) == len(explained.probabilities) == 8
    assert all(map(env.action_space.contains, explained.candidates + explained.best_line))
    assert explained.best_line[0] == explained.action in explained.candidates
    assert explained.candidates[0]["aim"] == explained.mean


def test_the_best_line_leaves_out_what_chance_picks():
    model = TableModel.blank(states=5, actions=2)
    model.successor[0, 1], model.successor[1], model.successor[2, 1] = 1, 2, 3
    model.reward[2, 1], model.logits[1] = 1, [9, -9]
    model.is_chance, model.discount = np.arange(5) == 1, np.where(model.successor >= 3, 0.0, 1.0)
    found = explain_search(
        model.root([0]),
        model.step,
        SearchSettings(simulations=20),
        lambda state, edge: {"from": state["row"], "edge": edge},
    )
    line, is_real = found.best_line
    assert (line["from"][is_real].numpy().tolist(), line["edge"][is_real].numpy().tolist()) == (
        [0, 2],
        [1, 1],
    )
