import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special, stats

from rlapp.core.actions import to_env
from rlapp.core.networks.distributions import PolicyHead
from rlapp.core.randomness import make_key
from rlapp.spaces.description import EnvDescription
from tests import toy_envs

MIXED = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3])])


def described(space):
    return EnvDescription(spaces.Discrete(1), space)


def head_of(space):
    return PolicyHead(described(space))


def draw(head, outputs, log_std, count):
    rows = tf.constant(np.tile(outputs, (count, 1)), tf.float32)
    distribution = head.acting_distribution(rows, tf.constant(log_std, tf.float32), None)
    return distribution, distribution.sample(head.draw_noise(make_key(0, "test"), (count,)))


def test_a_mixed_policy_agrees_with_scipy():
    first, second, mean, std = [0.3, -0.4], [1.0, 0.0, -1.0], [0.5, -2.0], np.array([0.5, 2.0])
    distribution, sample = draw(head_of(MIXED), first + second + mean, np.log(std), 20_000)
    normal, choice = sample["continuous"].numpy(), sample["discrete"].numpy()
    chances = [special.softmax(first), special.softmax(second)]

    log_prob = stats.norm(mean, std).logpdf(normal).sum(axis=1)
    log_prob += np.log(chances[0][choice[:, 0]] * chances[1][choice[:, 1]])
    np.testing.assert_allclose(distribution.log_prob(sample), log_prob, atol=1e-4)
    entropy = stats.norm(mean, std).entropy().sum() + sum(map(stats.entropy, chances))
    np.testing.assert_allclose(distribution.entropy(), entropy, rtol=1e-5)
    for element, expected in enumerate(chances):
        np.testing.assert_allclose(np.bincount(choice[:, element]) / 20_000, expected, atol=0.01)
    np.testing.assert_allclose([normal.mean(axis=0), normal.std(axis=0)], [mean, std], atol=0.04)


def test_one_legal_action_in_2000_stays_finite():
    head, mask = head_of(spaces.Discrete(2000)), tf.constant([np.arange(2000) == 77] * 50)
    logits = tf.random.stateless_normal([50, 2000], [0, 0]) * 30
    with tf.GradientTape() as tape:
        tape.watch(logits)
        distribution = head.distribution(logits, None, mask)
        sample = distribution.sample(head.draw_noise(make_key(0, "test"), (50,)))
        total = distribution.log_prob(sample) + distribution.entropy()
    assert (sample["discrete"].numpy() == 77).all()
    np.testing.assert_array_equal(total, 0)
    np.testing.assert_array_equal(tape.gradient(total, logits), 0)


@pytest.mark.parametrize("toy", toy_envs.ACTION_KINDS)
@pytest.mark.parametrize("output", [0.0, 1e30, np.nan])
def test_actions_stay_in_their_space_whatever_the_network_says(toy, output):
    description = EnvDescription(toy.observation_space, toy.action_space)
    head = PolicyHead(description)
    _, sample = draw(head, [output] * head.output_size, [output] * head.continuous_size, 20)
    actions = to_env(description, sample)
    for row in range(20):
        leaves = [actions[leaf.name][row].numpy() for leaf in description.actions.leaves]
        assert all(np.isfinite(leaf).all() for leaf in leaves)
        assert toy.action_space.contains(description.actions.unflatten(leaves))


def test_lopsided_bounds_are_the_image_of_minus_one_to_one():
    action = to_env(
        described(spaces.Box(10, 50, (4,))), {"continuous": tf.constant([[-3.0, -1.0, 0.5, 1.0]])}
    )["action"]
    np.testing.assert_array_equal(action, [[10, 10, 40, 50]])


def test_half_bounded_actions_start_inside_their_bound_and_reflect_at_it():
    low, high = np.float32([[0, -np.inf, -np.inf], [np.inf, -5, np.inf]])
    samples = tf.constant([[0.0, 0.0, 0.0], [-3.0, 3.0, -3.0]])
    action = to_env(described(spaces.Box(low, high)), {"continuous": samples})["action"]
    np.testing.assert_array_equal(action, [[1, -6, 0], [2, -7, -3]])


def test_uneven_choices_cost_their_real_size_and_agree_with_scipy():
    counts = [2, 300, 3, 40, 2]
    head = head_of(
        spaces.Tuple([spaces.MultiDiscrete(counts[:3]), spaces.MultiDiscrete(counts[3:])])
    )
    logits = np.random.default_rng(0).normal(size=sum(counts))
    chances = [special.softmax(part) for part in np.split(logits, np.cumsum(counts)[:-1])]
    distribution, action = draw(head, logits, [], 5000)
    picks = action["discrete"].numpy().T
    log_prob = sum(np.log(chance[pick]) for chance, pick in zip(chances, picks, strict=True))
    np.testing.assert_allclose(distribution.log_prob(action), log_prob, atol=1e-4)
    np.testing.assert_allclose(distribution.entropy(), sum(map(stats.entropy, chances)), 1e-5)
    for chance, pick in zip(chances, picks, strict=True):
        np.testing.assert_allclose(
            np.bincount(pick, minlength=len(chance)) / 5000, chance, atol=0.03
        )

    noise = head_of(spaces.MultiDiscrete([2] * 200 + [1000])).draw_noise(make_key(0, "test"), (1,))
    assert sum(int(tf.size(x)) for x in tf.nest.flatten(noise)) == 1400


def test_a_nan_from_any_agent_becomes_an_action_within_the_bounds():
    action = {"continuous": tf.constant([[np.nan, np.inf]])}
    np.testing.assert_array_equal(to_env(described(spaces.Box(10, 50, (2,))), action)["action"], 30)
