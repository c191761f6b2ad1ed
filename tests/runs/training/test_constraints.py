"""Runs that keep a limit, and what they say when they cannot."""

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.configs.constraints import parse_constraint
from rlapp.core.constraints import CostTracker
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from tests.learners import TD3, small_settings
from tests.processes import flags
from tests.runs.throttle import STEPS, THROTTLE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("info/heat <= 0.02", ("info/heat", 1, 0.02)),
        (" info_sum/a b>=-1e3 ", ("info_sum/a b", -1, -1000)),
        ("info_last/x ≤ 2%", ("info_last/x", 1, 0.02)),
    ],
)
def test_a_limit_is_parsed(text, expected):
    limit = parse_constraint(text)
    assert (limit.tag, limit.sign, limit.limit) == expected


@pytest.mark.parametrize("text", ["heat <= 1", "info/heat < 1", "info/x <= 1+1", "info/x <= nan"])
def test_anything_else_is_refused_with_the_form(train, text):
    with pytest.raises(rlapp.UsageError, match=r"info/violation <= 0\.02"):
        train(target=THROTTLE, constraints=[text])


def test_a_key_that_never_comes_is_refused_with_those_that_do(train, tmp_path):
    with pytest.raises(rlapp.UsageError, match=r"heat, weather\. Did you mean"):
        train(target=THROTTLE, constraints=["info/heet <= 1"])
    assert not (tmp_path / "run").exists()


def test_the_costs_of_an_episode_add_up_to_what_is_limited():
    limits = ["info/x <= 1", "info_sum/x <= 1", "info_last/x >= 1"]
    tracker = CostTracker(list(map(parse_constraint, limits)), 1, gamma=1.0)
    numbers = tf.tile(tf.constant([2.0, np.nan, 5.0])[:, None, None], [1, 1, 3])
    ends = tf.constant([[False], [False], [True]])
    costs, _ = tracker.tally(numbers, tf.zeros([3, 1]), ends, ends, tf.constant(False))
    np.testing.assert_allclose(np.sum(costs, axis=(0, 1)), [(2 - 1) + (5 - 1), 2 + 5, 1 - 5])


@pytest.mark.slow_except("ppo-1000")
@pytest.mark.parametrize(
    ("agent", "unit", "levels", "steps"),
    [
        ("ppo", 1000, 0, 40_000),
        ("ppo", 0.001, 0, 40_000),
        ("sac", 1, 0, 8000),
        ("dqn", 1, 9, 16_000),
        (TD3, 1, 0, 8000),
    ],
)
def test_it_finds_the_penalty_whatever_the_units(tmp_path, agent, unit, levels, steps):
    settings = {"constraints": [f"info/heat <= {0.4 * unit}"], "num_workers": 0}
    settings |= {"env_kwargs": {"unit": unit, "levels": levels}, "eval.episodes": 10}
    result = rlapp.train(THROTTLE, agent=agent, steps=steps, settings=settings, run_dir=tmp_path)
    report = rlapp.evaluate(tmp_path, 20)
    assert 0.24 < report.info["info/heat"] / unit <= 0.4
    assert [x["holds"] for x in result.constraints] == [True]
    last = read_metrics(tmp_path)[-1]
    assert last["constraints/info/heat_max/multiplier"] > 0
    assert 0 < last["rollout/ep_rew_mean"] < 1.1 * STEPS  # Raw.


def test_a_limit_that_cannot_be_met_ends_with_the_nearest_and_says_so(tmp_path):
    settings = small_settings("ppo", num_workers=0, eval__episodes=4, eval__every=320)
    options = ["--steps", "960", "--run-dir", str(tmp_path), "--constraint", "info/heat <= -1"]
    result = CliRunner().invoke(main, ["train", THROTTLE, *options, *flags(settings)])
    assert result.exit_code == 0
    assert "info/heat <= -1 was not met" in result.output
    rows = [row for row in read_metrics(tmp_path) if "eval/info/heat" in row]
    nearest = min(rows, key=lambda row: row["eval/excess"])
    assert nearest["eval/mean_reward"] < max(row["eval/mean_reward"] for row in rows)
    assert find_checkpoint(tmp_path).steps == nearest["step"]
    assert "limit_not_met" in [finding.kind for finding in rlapp.diagnose(tmp_path).findings]


def test_a_limit_that_is_met_from_the_start_changes_nothing(train):
    limited = train(target=THROTTLE, constraints=["info/heat <= 5"], name="limited")
    free = train(target=THROTTLE)
    assert [x["holds"] for x in limited.constraints] == [True]
    assert limited.eval_return == pytest.approx(free.eval_return, rel=1e-4)


def test_a_resume_goes_on_with_the_multipliers(train, tmp_path):
    class Stop(rlapp.Callback):
        def on_update(self, run):
            if run.steps >= 320:
                run.stop()

    limit = {"target": THROTTLE, "constraints": ["info_sum/heat <= 1"], "eval__episodes": 0}
    train(name="whole", **limit)
    rlapp.train(resume=train(callbacks=[Stop()], **limit).run_dir)
    whole, resumed = (read_metrics(tmp_path / x)[-1] for x in ("whole", "run"))
    tag = "constraints/info_sum/heat_max/multiplier"
    assert resumed[tag] == whole[tag] > 0
