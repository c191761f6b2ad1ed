"""The tags that a diagnosis reads, against what the environment itself saw."""

import time

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import rlapp
from rlapp.core.metrics.rollout_tags import Returns
from rlapp.core.metrics.value_fit import measuring_value_fit, with_explained_variance
from rlapp.core.update.stages import Loss, Stage
from rlapp.runs.storage.metrics import read_metrics
from tests.learners import small_settings


class Diary(gym.Env):
    """Ends when pushed far, or is cut off after five steps. Only one action has bounds."""

    observation_space = gym.spaces.Box(0, 5, (1,))
    action_space = gym.spaces.Box(np.float32([-2, -np.inf]), np.float32([2, np.inf]))

    def __init__(self, steps):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rewards = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(0.002)
        self.rewards.append(float(action[1]))
        terminated, truncated = bool(action[0] > 1.5), len(self.rewards) == 5
        end = "terminated" if terminated else "truncated" if truncated else None
        self.steps.append((action[0], self.rewards[-1], end, sum(self.rewards)))
        return np.float32([len(self.rewards)]), self.rewards[-1], terminated, truncated, {}


def test_a_row_sums_up_all_steps_since_the_last(tmp_path):
    steps = []

    class EachRollout(rlapp.Callback):
        def on_update(self, run):
            """So that a row joins several calls of the learner."""

    settings = small_settings(
        "reinforce", steps=384, num_workers=0, log__every=192, eval__episodes=0
    )
    settings |= {"network.log_std": 0, "clip_rewards": True}
    rlapp.train(
        lambda: Diary(steps), run_dir=tmp_path, settings=settings, callbacks=[EachRollout()]
    )
    for row, seen in zip(read_metrics(tmp_path), (steps[-384:-192], steps[-192:]), strict=True):
        pushes, rewards, ends, returns = map(np.array, zip(*seen, strict=True))
        expected = {
            "reward_min": rewards.min(),
            "reward_max": rewards.max(),
            "actions_at_bounds": np.mean(np.abs(pushes) >= 1.98),
        }
        for kind in ("terminated", "truncated"):
            own = returns[ends == kind]
            expected |= {f"{kind}_episodes": len(own), f"{kind}_rew_mean": own.mean()}
            expected |= {f"{kind}_rew_std": own.std()}
        assert {tag: row[f"rollout/{tag}"] for tag in expected} == pytest.approx(expected, abs=1e-5)
        assert 192 * 0.002 < row["time/env_seconds"] < row["time/collect_seconds"]


def test_pooled_returns_are_those_of_all_episodes():
    parts = [np.array([1.0, 5.0, 6.0]), np.array([-20.0]), np.array([3.0, 4.0])]
    pooled = Returns.pooled([Returns(len(x), x.mean(), x.std()) for x in parts])
    assert pooled == pytest.approx((6, np.concatenate(parts).mean(), np.concatenate(parts).std()))


def test_a_loss_with_values_and_targets_gets_their_explained_variance():
    value, target = np.float32([101, 103, 102, 0]), np.float32([101, 104, 101, 50])
    weight = np.float32([1, 1, 1, 0])

    def critic_loss(batch, noise, progress):
        metrics = {"value": tf.constant(value), "value_target": tf.constant(target)}
        return Loss(tf.zeros(4), metrics, tf.constant(weight))

    loss = measuring_value_fit(Stage(critic_loss, ["critic"])).loss
    means = {
        f"train/{k}": np.average(x, weights=weight) for k, x in loss((), (), 0).metrics.items()
    }
    assert loss.__name__ == "critic_loss"
    assert with_explained_variance(means) == pytest.approx(
        {
            "train/explained_variance": 1 - np.var([0, 1, -1]) / np.var([101, 104, 101]),
            "train/value": 102,
            "train/value_target": 102,
        }
    )
