"""The bonus for novelty, against counts in a dict."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import rlapp
from rlapp.core.agent_factory import make_agent
from rlapp.core.novelty import Novelty
from rlapp.core.records import Transition
from rlapp.runs.storage.metrics import read_metrics
from rlapp.spaces.description import EnvDescription
from tests import toy_envs as toys
from tests.learners import Corridor, make_config, make_learner, small_settings


def rollout(seen, ended):
    seen, ended = {"observation": tf.constant(seen)}, tf.constant(ended)
    return Transition(seen, {}, tf.zeros(ended.shape), seen, ended, ended, ())


def novelty_of(space):
    return Novelty(make_agent(EnvDescription(space, spaces.Discrete(2)), make_config()))


def test_only_an_episodes_first_visit_pays_and_rare_ones_pay_most():
    rng, novelty = np.random.default_rng(0), novelty_of(spaces.MultiDiscrete([4, 5]))
    counts, episodes = Counter(), [set() for _ in range(4)]
    for _ in range(3):
        seen, ended = rng.integers([4, 5], size=(16, 4, 2)), rng.random((16, 4)) < 0.1
        counts.update(map(tuple, seen.reshape(-1, 2)))
        expected = np.zeros((16, 4))
        for t, env in np.ndindex(16, 4):
            if (state := tuple(seen[t, env])) not in episodes[env]:
                expected[t, env] = counts[state] ** -0.5
            episodes[env] = set() if ended[t, env] else episodes[env] | {state}
        np.testing.assert_allclose(novelty.visit(rollout(seen, ended), 0.0), expected, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_far_quantity_is_novel_in_any_units(unit):
    seen = unit * np.random.default_rng(0).normal(size=(500, 4, 2)).astype(np.float32)
    seen[-1, 0] = 6 * unit
    novelty = novelty_of(spaces.Box(-np.inf, np.inf, (2,)))
    normalizer = novelty._agent.observation_normalizer
    normalizer.update(normalizer.measure({"observation": seen}))
    normalizer.refresh()
    bonus = novelty.visit(rollout(seen, np.ones((500, 4), bool)), 0.0).numpy()
    assert bonus[-1, 0] == 1 and np.median(bonus) < 0.4


def test_the_bonus_of_replayed_steps_fades_with_the_run():
    settings = {"steps": 256, "dqn__learning_starts": 10**6, "normalize__rewards": False}
    config = make_config("dqn", exploration__bonus=True, **settings)
    learner, first = make_learner(config, Corridor(4, 100, terminates=True)), []
    for _ in range(3):
        learner.advance(1)
        buffer = learner.replicas[0].buffer
        first.append(float(buffer.gather(buffer.fields.reward, tf.constant([0]))[0]))
    # Four environments made the first step, which pays 1 of itself.
    np.testing.assert_allclose(first, 1 + 0.03 * 4**-0.5 * (1 - np.arange(3) / 8), rtol=1e-5)


def test_logged_returns_stay_raw(tmp_path):
    settings = small_settings("ppo", exploration__bonus=True, eval__episodes=0, num_workers=0)
    rlapp.train(toys.env_id(toys.OneLegalAction), steps=256, run_dir=tmp_path, settings=settings)
    assert read_metrics(tmp_path)[-1]["rollout/ep_rew_mean"] == toys.OneLegalAction.best_return
