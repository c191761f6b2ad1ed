import numpy as np
import pytest
from scipy import stats

from rlapp.errors import UsageError
from rlapp.runs.evaluation.report import EvalReport


def report(returns, **fields):
    return EvalReport(list(returns), [3] * len(returns), "greedy", 0, **fields)


@pytest.mark.parametrize("count", [2, 3, 10, 100, 100_000])
def test_the_interval_is_students(count):
    returns = np.random.default_rng(count).normal(size=count)
    expected = stats.t.interval(0.95, count - 1, returns.mean(), stats.sem(returns))
    assert report(returns).ci95 == pytest.approx(expected, rel=1e-5)


def test_one_episode_gives_finite_numbers_and_only_the_fields_that_apply():
    assert report([5.0]).to_dict() == {
        "episodes": 1,
        "returns": [5.0],
        "lengths": [3],
        "mean": 5.0,
        "std": 0.0,
        "ci95": [5.0, 5.0],
        "mode": "greedy",
        "capped": 0,
        "seeds": [],
        "env_kwargs": {},
    }


def test_metrics_and_tags():
    game = report([1.0, 1.0, 0.0, -1.0], wins=2, draws=1, losses=1, success_rate=0.0)
    expected = {
        "mean_return": 0.25,
        "median_return": 0.5,
        "min_return": -1,
        "success_rate": 0,
        "win_rate": 0.625,
    }
    assert {name: game.metric(name) for name in expected} == expected
    scalars = game.scalars()
    assert scalars["eval/std_reward"] == pytest.approx((2.75 / 3) ** 0.5)
    assert (scalars["eval/mean_reward"], scalars["eval/mean_ep_length"]) == (0.25, 3)
    assert (scalars["eval/win_rate"], scalars["eval/success_rate"]) == (0.625, 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [("success_rate", "is_success"), ("win_rate", "two-player"), ("best", "Choose from")],
)
def test_a_metric_that_cannot_be_had(name, message):
    with pytest.raises(UsageError, match=message):
        report([1.0]).metric(name)
