import itertools

import numpy as np
import pytest
from scipy import stats

from rlapp.runs.studies.estimates import bootstrap_interval, interquartile_mean, median_to_target


@pytest.mark.parametrize("runs", [1, 2, 3, 4, 5, 7, 8, 21])
def test_the_interquartile_mean_is_scipys_trimmed_mean(runs):
    scores = np.random.default_rng(runs).standard_cauchy((3, runs))
    np.testing.assert_allclose(interquartile_mean(scores), stats.trim_mean(scores, 0.25, axis=1))


def test_the_interval_is_that_of_all_possible_resamples():
    scores = [3.0, 10.0, 11.0, 17.0, 40.0]
    exact = [sum(sorted(draw)[1:4]) / 3 for draw in itertools.product(scores, repeat=5)]
    low, high = bootstrap_interval(scores)
    assert np.percentile(exact, 2) <= low <= np.percentile(exact, 3)
    assert np.percentile(exact, 97) <= high <= np.percentile(exact, 98)
    assert bootstrap_interval(scores[::-1]) == (low, high)


def test_the_interval_is_scipys():
    scores = np.random.default_rng(1).normal(100, 10, 40)
    expected = stats.bootstrap(
        [scores],
        lambda sample, axis: stats.trim_mean(sample, 0.25, axis=axis),
        method="percentile",
        random_state=1,
    ).confidence_interval
    np.testing.assert_allclose(bootstrap_interval(scores), expected, atol=0.15)


@pytest.mark.parametrize(
    ("costs", "median"),
    [
        ([10, 30, 20], 20),
        ([10, None, 20], 20),
        ([10, None], None),
        ([10, 20, 40, None], 30),
        ([], None),
    ],
)
def test_runs_that_never_arrive_count_as_the_slowest(costs, median):
    assert median_to_target(costs) == median
