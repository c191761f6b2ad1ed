import numpy as np
import pytest
import tensorflow as tf

from rlapp.core.returns import discounted_returns, explained_variance, generalized_advantages
from rlapp.core.update.schedules import decay, piecewise

rng = np.random.default_rng(0)
REWARD, VALUE, NEXT_VALUE = rng.normal(size=(3, 30, 5)).astype(np.float32)
TERMINATED, TRUNCATED = rng.random((2, 30, 5)) < 0.15


def rest_of_episode(t, b):
    for later in range(t, len(REWARD)):
        yield later
        if TERMINATED[later, b] or TRUNCATED[later, b]:
            return


def test_advantages_are_the_decayed_sum_of_errors_within_the_episode():
    errors = REWARD + 0.9 * NEXT_VALUE * ~TERMINATED - VALUE
    found = generalized_advantages(REWARD, VALUE, NEXT_VALUE, TERMINATED, TRUNCATED, 0.9, 0.8)
    for (t, b), advantage in np.ndenumerate(found):
        expected = sum(0.72 ** (k - t) * errors[k, b] for k in rest_of_episode(t, b))
        assert advantage == pytest.approx(expected, abs=1e-5)


def test_returns_bootstrap_after_a_cut_but_not_after_termination():
    found = discounted_returns(REWARD, NEXT_VALUE, TERMINATED, TRUNCATED, 0.9)
    for (t, b), value in np.ndenumerate(found):
        steps = list(rest_of_episode(t, b))
        expected = sum(0.9 ** (k - t) * REWARD[k, b] for k in steps)
        if not TERMINATED[steps[-1], b]:
            expected += 0.9 ** len(steps) * NEXT_VALUE[steps[-1], b]
        assert value == pytest.approx(expected, abs=1e-5)


def test_explained_variance():
    expected = 1 - np.var(REWARD - VALUE) / np.var(REWARD)
    assert float(explained_variance(VALUE, REWARD)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("constant", [1, 1, 1]), ("linear", [1, 0.775, 0.1]), ("cosine", [1, 0.868198, 0.1])],
)
def test_decay(kind, expected):
    found = [decay(kind, tf.constant(progress), final=0.1) for progress in (0.0, 0.25, 1.0)]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_piecewise():
    assert [float(piecewise((4, 2, 1), p)) for p in (0.0, 0.3, 0.4, 0.7, 1.0)] == [4, 4, 2, 1, 1]
