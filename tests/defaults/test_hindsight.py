"""Hindsight teaches the task that `step` pays for."""

import numpy as np
import pytest

import rlapp
from tests.learners import small_settings


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ({"rate": -10, "ends": True}, -1),
        pytest.param({}, -2, marks=pytest.mark.slow),
        pytest.param({"rate": 1000}, -2, marks=pytest.mark.slow),
    ],
)
def test_fares_units_and_endings_are_those_of_step(options, best, tmp_path, caplog):
    settings = small_settings("dqn", num_workers=0, eval__every=0, network__hidden=[64])
    settings |= {"dqn.batch_size": 64, "dqn.updates_per_step": 0.5, "dqn.replay_size": 2000}
    settings |= {"dqn.learning_rate": 0.005, "dqn.tau": 0.1, "dqn.gamma": 0.9}
    env = "tests.defaults.learning_envs:Ferry"
    result = rlapp.train(env, env_kwargs=options, steps=2000, settings=settings, run_dir=tmp_path)
    policy = rlapp.load(result.run_dir, last=True)
    assert rlapp.evaluate(policy, 20).mean == best
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    # Stop 2 is never a real goal, so only hindsight knows what it is worth from next door.
    here, there = np.eye(5, dtype=np.float32)[[1, 2]]
    q_values = policy.explain({"achieved_goal": here, "desired_goal": there}).q_values
    assert q_values[1] == pytest.approx(1 if "ends" in options else 0, abs=0.5)
