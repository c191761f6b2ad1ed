import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rlapp.core import transforms

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def textbook_squash(x):
    return np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1) + 0.001 * x


def test_scale_gradient_keeps_the_value_and_scales_the_gradient():
    x = tf.constant([0.1, -3.0, 1e8])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = transforms.scale_gradient(x, 0.25)
        squares = y * y
    np.testing.assert_array_equal(y, x)
    np.testing.assert_allclose(tape.gradient(squares, x), 0.5 * x)


@seeded
@given(st.floats(-1e6, 1e6, width=32))
def test_squash_follows_its_definition_and_inverts(x):
    squashed = transforms.squash(tf.constant(x))
    assert float(squashed) == pytest.approx(textbook_squash(x), rel=1e-6, abs=1e-12)
    assert float(transforms.unsquash(squashed)) == pytest.approx(x, rel=2e-6, abs=1e-12)


@seeded
@given(st.floats(-420, 420, width=32))
def test_two_hot_weights_hold_the_scalar(x):
    weights = transforms.scalar_to_support(tf.constant(x), 20).numpy()
    used = np.flatnonzero(weights)
    assert used[-1] - used[0] <= 1
    assert weights.sum() == pytest.approx(1, abs=1e-5)
    assert weights @ np.arange(-20, 21) == pytest.approx(textbook_squash(x), abs=1e-4)
    assert float(transforms.support_to_scalar(tf.constant(weights))) == pytest.approx(x, abs=2e-3)


def test_a_support_saturates_at_its_limit():
    assert textbook_squash(transforms.support_limit(10)) == pytest.approx(10)
    weights = transforms.scalar_to_support(tf.constant([1e4, -1e4]), 10)
    np.testing.assert_allclose(transforms.support_to_scalar(weights), [117.4, -117.4], atol=0.05)
