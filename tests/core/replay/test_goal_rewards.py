"""New goals get the rewards and endings that `step` would have given, or are not used."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlapp.core.replay.goal_rewards import Replayed, relabel

PLACES, COUNT = 8, 2000


class Ring(gym.Env):
    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1, (PLACES,)) for key in ("achieved_goal", "desired_goal")}
    )

    def compute_reward(self, achieved, desired, info):
        return (achieved * desired).sum(-1) - 1


class SaysWhenItEnds(Ring):
    def compute_terminated(self, achieved, desired, info):
        return self.compute_reward(achieved, desired, info) == 0


class ReadsInfo(Ring):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - info["fee"]


class Constant(Ring):
    def compute_reward(self, achieved, desired, info):
        return -1.0


def never(place, goal, action):
    return np.zeros(COUNT, bool)


def sparse(place, goal, action):
    return (place == goal) - 1.0


def relabelled(env, pays, ends=never):
    """What `relabel` says, and the truth under the new goals."""
    rng = np.random.default_rng(0)
    before, place, goal, new = rng.integers(PLACES, size=(4, COUNT))
    # As under a policy, the action depends on the goal.
    action = np.where((place == goal) & (rng.random(COUNT) < 0.7), 0, rng.integers(3, size=COUNT))
    steps = Replayed(
        np.arange(COUNT),
        rng.random(COUNT) < 0.8,
        np.float32(pays(place, goal, action)),
        ends(place, goal, action),
        action[:, None],
        np.zeros((COUNT, 0)),
    )
    goals = np.eye(PLACES, dtype=np.float32)[[before, goal, place, goal, new]]
    found = relabel(env, *steps, *goals, clips_rewards=False)
    return *found, pays(place, new, action), ends(place, new, action)


LUCK = np.random.default_rng(1).normal(size=COUNT)
REWARDS = {
    "the same": sparse,
    "a fee": lambda p, g, a: sparse(p, g, a) - 6 * (a == 2),
    "a fee in some places": lambda p, g, a: sparse(p, g, a) - 6 * (a == 2) * (p % 2),
    "a rare fine": lambda p, g, a: sparse(p, g, a) - 50 * (np.arange(COUNT) % 700 == 699),
    "noise": lambda p, g, a: sparse(p, g, a) + LUCK,
    "an offset": lambda p, g, a: sparse(p, g, a) + 1,
    "larger units": lambda p, g, a: 1e6 * (sparse(p, g, a) - 6 * (a == 2)),
    "smaller units": lambda p, g, a: 1e-9 * sparse(p, g, a),
    "the other sign": lambda p, g, a: -sparse(p, g, a) - a,
}


@pytest.mark.parametrize("pays", REWARDS.values(), ids=REWARDS)
def test_a_new_goal_pays_what_step_would_have(pays):
    taken, reward, terminated, truth, _ = relabelled(Ring(), pays)
    assert taken.mean() == pytest.approx(0.8, abs=0.03) and not terminated.any()
    np.testing.assert_allclose(reward[taken], truth[taken], atol=1e-5 * np.abs(truth).max())


def test_what_info_adds_is_kept():
    taken, reward, _, truth, _ = relabelled(ReadsInfo(), REWARDS["a fee"])
    assert taken.any()
    np.testing.assert_allclose(reward[taken], truth[taken])


@pytest.mark.parametrize(
    ("env", "pays", "ends"),
    [
        (Ring(), lambda p, g, a: sparse(p, (g + 4) % PLACES, a), never),
        (Ring(), lambda p, g, a: -np.abs(p - g), never),
        (Ring(), lambda p, g, a: -1.0 * a, never),
        (Constant(), sparse, never),
        (Ring(), sparse, lambda p, g, a: (p == g) & (a == 0)),
    ],
    ids=["elsewhere", "by distance", "for no goal", "a stub", "ends on a condition"],
)
def test_no_goal_is_replaced_if_its_outcome_cannot_be_told(env, pays, ends):
    assert not relabelled(env, pays, ends)[0].any()


ENDINGS = {
    "at the goal": lambda p, g, a: p == g,
    "by a crash": lambda p, g, a: LUCK > 1.5,
    "by either": lambda p, g, a: (p == g) | ((LUCK > 1.5) & (p == 0)),
}


@pytest.mark.parametrize("env", [Ring(), SaysWhenItEnds()])
@pytest.mark.parametrize("pays", [sparse, REWARDS["the other sign"], REWARDS["a fee"]])
@pytest.mark.parametrize("ends", ENDINGS.values(), ids=ENDINGS)
def test_a_new_goal_ends_the_episode_where_step_would_have(env, pays, ends):
    taken, _, terminated, _, truth = relabelled(env, pays, ends)
    assert taken.mean() > 0.7
    # A crash at the very goal cannot be told from an arrival.
    assert np.mean(terminated[taken] != truth[taken]) <= 0.002 * (ends is ENDINGS["by either"])
