"""DQN's values, targets, loss and masks, against plain NumPy."""

import itertools
import tomllib

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from gymnasium import spaces

from rlapp.cli.main import main
from rlapp.core.agent_factory import make_agent
from rlapp.core.randomness import make_key
from rlapp.parts import Batch
from rlapp.spaces.description import MASK, EnvDescription
from tests.agents.test_sac import dense_layers, shaken
from tests.learners import make_config

COUNT, CHOICES = 64, (3, 2)
ALL_ACTIONS = np.array(list(itertools.product(*map(range, CHOICES))))


@pytest.fixture(scope="module")
def agent():
    description = EnvDescription(spaces.Box(-1, 1, (3,)), spaces.MultiDiscrete(CHOICES), True)
    config = make_config("dqn", dqn__exploration_fraction=0.5, dqn__final_epsilon=0.1)
    return shaken(make_agent(description, config))


def observations(rng):
    mask = rng.random((COUNT, 5)) < 0.5
    mask[range(COUNT), rng.integers(3, size=COUNT)] = True
    mask[range(COUNT), rng.integers(3, 5, size=COUNT)] = True
    return {"observation": rng.uniform(-1, 1, (COUNT, 3)).astype(np.float32), MASK: mask}


def q_table(agent, network, observation, masked=False):
    """`[N, 6]`: a dueling value for every whole action."""
    outputs = dense_layers(agent, network, "", observation["observation"])
    value, first, second = np.split(outputs, [1, 4], axis=1)
    advantages = first[:, ALL_ACTIONS[:, 0]] + second[:, ALL_ACTIONS[:, 1]]
    table = value + advantages - advantages.mean(1, keepdims=True)
    legal = observation[MASK][:, ALL_ACTIONS[:, 0]] & observation[MASK][:, 3 + ALL_ACTIONS[:, 1]]
    return np.where(legal | (not masked), table, -np.inf)


def test_the_loss_is_hubers_on_a_double_q_target_under_the_next_mask(agent):
    rng, rows = np.random.default_rng(0), np.arange(COUNT)
    now, after, taken = observations(rng), observations(rng), rng.integers(6, size=COUNT)
    reward, discount, weight = rng.random((3, COUNT), np.float32) * np.float32([[3], [1], [1]])
    best = q_table(agent, "q", after, masked=True).argmax(1)
    assert (best != q_table(agent, "q", after).argmax(1)).any()
    assert (best != q_table(agent, "target_q", after, masked=True).argmax(1)).any()
    target = reward + discount * q_table(agent, "target_q", after)[rows, best]
    error = q_table(agent, "q", now)[rows, taken] - target
    assert np.abs(error).min() < 1 < np.abs(error).max()
    huber = np.where(np.abs(error) < 1, 0.5 * error**2, np.abs(error) - 0.5)

    batch = Batch(now, {"discrete": ALL_ACTIONS[taken]}, reward, discount, after, weight)
    batch = tf.nest.map_structure(tf.constant, batch)
    np.testing.assert_allclose(agent.loss(batch, (), 0.0).total, weight * huber, atol=1e-4)
    np.testing.assert_allclose(agent.td_error(batch), error, atol=1e-4)


def test_the_greedy_action_is_the_best_legal_one(agent):
    observation = observations(np.random.default_rng(1))
    action = agent.act(tf.nest.map_structure(tf.constant, observation), (), None, 1.0).action
    best = q_table(agent, "q", observation, masked=True).argmax(1)
    np.testing.assert_array_equal(action["discrete"], ALL_ACTIONS[best])


@pytest.mark.parametrize(("progress", "epsilon"), [(0.0, 1.0), (0.25, 0.55), (0.9, 0.1)])
def test_random_actions_are_legal_and_even_and_come_with_the_chance_epsilon(
    agent, progress, epsilon
):
    count, mask = 20_000, [True, False, True, False, True]
    observation = {"observation": tf.ones([count, 3]), MASK: tf.constant([mask] * count)}
    noise = tf.nest.map_structure(lambda x: x[0], agent.draw_noise(make_key(0, ""), (1, count)))
    decision = agent.act(observation, (), noise, progress)
    action = decision.action["discrete"].numpy()
    greedy = agent.act(observation, (), None, progress).action["discrete"].numpy()
    assert (set(action[:, 0]), set(action[:, 1])) == ({0, 2}, {1})
    assert (action != greedy)[:, 0].mean() == pytest.approx(epsilon / 2, abs=0.015)
    np.testing.assert_array_equal(decision.extras["explored"], (action != greedy).any(1))


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("CartPole-v1", (3, 3e-4)),
        ("tests.toy_envs:NoisyObservation-v0", (1, 3e-4)),  # It always terminates at step 8.
        ("tests.toy_envs.goals:BitFlip", (3, 1e-3)),
    ],
)
def test_defaults_follow_the_length_of_episodes_and_goals(target, expected):
    command = ["train", target, "--agent=dqn", "--print-config"]
    found = tomllib.loads(CliRunner().invoke(main, command).stdout)["dqn"]
    assert (found["target_steps"], found["learning_rate"]) == expected
