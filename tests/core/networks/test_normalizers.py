import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlapp.core.networks.normalizers import (
    ObservationNormalizer,
    RewardNormalizer,
    RunningMoments,
    Sums,
)
from rlapp.spaces.description import EnvDescription, Leaf
from rlapp.spaces.images import image_form
from tests.learners import make_config


def test_running_moments_match_numpy_far_from_zero():
    data = 1e5 + np.random.default_rng(0).normal(size=(600, 3)) * [0.1, 1, 10]
    moments = RunningMoments((3,))
    for part in np.split(data, [100, 101]):
        moments.update(moments.measure(tf.constant(part)))
    np.testing.assert_allclose(moments.mean.numpy(), data.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(moments.variance.numpy(), data.var(axis=0), rtol=1e-3)


def test_only_quantities_are_standardised():
    space = spaces.Dict(
        speed=spaces.Box(-9, 9, (1,)),
        pixels=spaces.Box(0, 255, (8, 8, 1), np.uint8),
        flags=spaces.MultiBinary(2),
        room=spaces.Discrete(3),
    )
    description = EnvDescription(space, spaces.Discrete(2))
    normalizer = ObservationNormalizer(description, make_config())
    batch = {
        name: tf.ones([2, *shape], dtype)
        for name, (shape, dtype) in description.observation_fields.items()
    } | {"observation.speed": tf.constant([[2.0], [6.0]])}
    normalizer.update(normalizer.measure(batch))
    normalizer.refresh()
    result = normalizer(batch)
    np.testing.assert_allclose(result.pop("observation.speed"), [[-1], [1]])
    assert all(result[name] is batch[name] for name in result)


@pytest.mark.parametrize(("by", "scale"), [("returns", 3000), ("rewards", 1000), (None, 1)])
def test_reward_scales(by, scale):
    normalizer = RewardNormalizer(by)
    assert float(normalizer.scale()) == 1
    rewards, returns = tf.constant([0, 1e3, 0, -1e3]), tf.constant([3e3, -3e3, 3e3, -3e3])
    normalizer.update(normalizer.measure(rewards, returns))
    np.testing.assert_allclose(normalizer(rewards), rewards / scale)


def test_standardising_one_sample_or_none_is_finite():
    x = tf.constant([7.0])
    assert float(Sums.of(x).standardize(x)[0]) == 0
    assert np.isfinite(Sums.of(x, tf.zeros(1)).standardize(x)).all()


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((210, 160, 3), (0, 210, 160)),
        ((4, 84, 84), (1, 84, 84)),
        ((4, 96, 96, 3), (1, 96, 96)),
        ((3, 3, 2), (0, 3, 3)),
        ((10, 10, 12), (0, 10, 10)),
        ((84, 84), (0, 84, 84)),
        ((4, 128), None),
        ((2, 2, 2), None),
    ],
)
def test_which_shapes_are_images(shape, form):
    assert image_form(Leaf("observation", spaces.Box(0, 255, shape, np.uint8))) == form


def standardized(values, encoding=3):
    """`[N, E]` values, by their own statistics."""
    space = spaces.Box(-np.inf, np.inf, values.shape[1:])
    description = EnvDescription(space, spaces.Discrete(2), encoding=encoding)
    normalizer = ObservationNormalizer(description, make_config())
    batch = {"observation": tf.constant(values, tf.float32)}
    normalizer.update(normalizer.measure(batch))
    normalizer.refresh()
    return normalizer(batch)["observation"].numpy()


SIGNS = np.resize([-1.0, 1.0], (64, 1))


def test_inputs_are_standardised_in_any_units_and_on_any_offset():
    sizes, offsets = [1e-30, 1e-9, 1e-6, 1e-9, 1e30], [0, 0, 1, 1e-3, 0]
    found = standardized(SIGNS * sizes + offsets)
    np.testing.assert_allclose(found, SIGNS * np.ones(5), atol=0.1)


def test_constants_and_their_rounding_are_not_magnified():
    flicker = np.where(SIGNS > 0, np.nextafter(np.float32(0.7), 1), np.float32(0.7))
    found = standardized(np.hstack([0 * SIGNS, 0 * SIGNS + 1e-9, 0 * SIGNS + 0.1, flicker]))
    assert np.abs(found).max() < 1e-3


def test_ordinary_inputs_and_stored_runs_keep_their_arithmetic():
    ordinary = np.random.default_rng(0).normal(size=(64, 3)) * [2e-3, 1, 1e4]
    for encoding, floor in ((3, 0), (2, 1e-8)):
        expected = (ordinary - ordinary.mean(0)) / np.sqrt(ordinary.var(0) + floor)
        np.testing.assert_allclose(standardized(ordinary, encoding=encoding), expected, atol=1e-6)
    np.testing.assert_allclose(standardized(1e-9 * SIGNS, encoding=2), 1e-5 * SIGNS, rtol=1e-4)


def test_a_rare_input_is_not_magnified_and_a_constant_one_is_zero():
    rng = np.random.default_rng(0)
    rare = np.where(np.arange(20_000) % 2000 == 7, 3.0, 0.0)
    data = np.stack([1e-3 * rng.normal(size=20_000), rare, np.full(20_000, 50.0)], 1)
    description = EnvDescription(spaces.Box(-99, 99, (3,)), spaces.Discrete(2))
    normalizer = ObservationNormalizer(description, make_config())
    for part in np.split(data.astype(np.float32), 10):
        normalizer.update(normalizer.measure({"observation": part}))
    normalizer.refresh()
    seen = normalizer({"observation": tf.constant([[1e-3, 3, 50], [0, 0, 55]])})["observation"]
    # By its deviation alone, the rare value would be 45. The spread is 0.7 of half its size.
    np.testing.assert_allclose(seen, [[1, 1 / 0.35, 0], [0, 0, 0.1]], atol=0.03)


@pytest.mark.parametrize(
    ("length", "terminates", "offset"), [(25, False, -200), (200, False, 0), (25, True, 0)]
)
def test_a_critic_starts_at_the_mean_value_if_a_time_limit_is_short(length, terminates, offset):
    normalizer = RewardNormalizer(None)
    read = normalizer.value_offset(gamma=0.99)
    reward, ended = tf.fill([200], -2.0), np.arange(1, 201) % length == 0
    ends = (ended & terminates, ended & (not terminates))
    normalizer.update(normalizer.measure(reward, reward, *ends))
    assert float(read()) == pytest.approx(offset, rel=1e-4)
