"""Hindsight replay, on a ladder whose positions tell which step they came from."""

import logging
from contextlib import ExitStack

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import rlapp
from rlapp.core.gpu_audit import can_audit, gpu_faults
from rlapp.core.replay.goal_rewards import ask_about_goals
from rlapp.envs.kinds import open_environment
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.packing import Packing
from tests.learners import make_config, make_learner, small_settings
from tests.toy_envs.goals import BitFlip, Ladder, LadderOneByOne

ACHIEVED, DESIRED = "observation.achieved_goal", "observation.desired_goal"


@pytest.fixture
def climb():
    def run(kind, **settings):
        own = {"sac__learning_starts": 10**6, "sac__batch_size": 1000, "sac__gamma": 0.5}
        config = make_config("sac", **{"num_workers": 0} | own | settings)
        instances = stack.enter_context(Instances())
        instances.follow(config)
        env = open_environment(EnvBuilder.from_config(config, kind), instances, stream=0, cores=1)
        learner = make_learner(config, env)
        learner.advance(10)  # The ring has wrapped.
        assert not (can_audit() and gpu_faults(learner.iterate))
        Ladder.batches.clear()
        replica = learner.replicas[0]
        drawn = replica.ask_environment(replica.read(tf.constant(0, tf.int64)))
        return replica.agent, tf.nest.map_structure(np.asarray, drawn.batch)

    with ExitStack() as stack:
        yield run


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(Ladder, {}), (LadderOneByOne, {"num_workers": 1}), (Ladder, {"frame_stack": 2})],
)
def test_four_in_five_take_a_later_goal_with_its_reward_and_termination(climb, kind, settings):
    _, batch = climb(kind, sac__target_steps=3, **settings)
    assert len(Ladder.batches) == (kind is Ladder)
    np.testing.assert_equal(batch.observation[DESIRED], batch.next_observation[DESIRED])
    goal, now, after = batch.observation[DESIRED], *(x[ACHIEVED] for x in batch[:5:4])
    if "frame_stack" in settings:
        np.testing.assert_equal(goal[:, 0], goal[:, 1])
        goal, now, after = goal[:, 1], now[:, 1], after[:, 1]
    new = goal[:, 1] != 99
    assert new.mean() == pytest.approx(0.8, abs=0.03)
    np.testing.assert_equal(goal[new, 0], now[new, 0])  # Of the same episode.
    later = {(rung, higher) for rung in range(5) for higher in range(rung + 1, 6)}
    assert set(zip(now[new, 1], goal[new, 1], strict=True)) == later
    np.testing.assert_equal(after[new, 1], now[new, 1] + 1)
    np.testing.assert_equal(batch.reward[new], goal[new, 1] - after[new, 1])
    terminated = (goal[new, 1] == after[new, 1]) & (kind is LadderOneByOne)
    np.testing.assert_equal(batch.discount[new], np.where(terminated, 0, 0.5))
    whole = ~new & (after[:, 1] == 3)  # The others keep their own rewards, over three steps.
    assert set(batch.reward[whole]) == {98 + 97 / 2 + 96 / 4}


def test_a_goal_that_never_varies_is_scaled_as_the_achieved_ones_are(climb):
    agent, batch = climb(Ladder)
    seen = agent.observation_normalizer(dict.fromkeys(batch[0], batch.observation[ACHIEVED]))
    np.testing.assert_allclose(seen[DESIRED], seen[ACHIEVED])
    assert np.abs(seen[DESIRED]).max() < 5


def test_nested_goals_reach_the_environment_as_it_declares_them():
    class Nested(gym.Env):
        goal = spaces.Dict(cell=spaces.Discrete(9), tilt=spaces.Box(0, 9, (1,), np.float64))
        many = {str(key): spaces.Discrete(2) for key in range(20)}  # noqa: RUF012
        observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal, **many)

        def compute_reward(self, achieved, desired, info):
            assert achieved["tilt"].dtype == np.float64
            return (achieved["cell"] - desired["cell"]) * desired["tilt"][..., 0]

    leaves = np.int64([5, 7]), np.float32([[0], [0]]), np.int64([1, 2]), np.float32([[2], [3]])
    found = ask_about_goals(Nested(), "compute_reward", leaves[:2], leaves[2:])
    np.testing.assert_equal(found, [8, 15])
    description = EnvDescription(Nested.observation_space, spaces.Discrete(2))
    assert {f"{ACHIEVED}.cell", f"{DESIRED}.tilt"} < set(Packing(description).fields)


@pytest.mark.slow
@pytest.mark.parametrize(("hindsight", "least", "most"), [(True, 0.9, 1), (False, 0, 0.3)])
def test_it_turns_itself_on_and_solves_what_cannot_be_solved_without(
    hindsight, least, most, tmp_path, caplog
):
    settings = {"agent": "dqn", "steps": 10_000, "eval.every": 0, "eval.episodes": 40}
    settings |= {"num_workers": 0, "network.hidden": [64], "dqn.batch_size": 64, "dqn.gamma": 0.9}
    settings |= {} if hindsight else {"dqn.hindsight": False}
    with caplog.at_level(logging.INFO, "rlapp"):
        result = rlapp.train(BitFlip, run_dir=tmp_path / "run", settings=settings)
    assert ("Hindsight    on" in caplog.text) == hindsight
    assert least <= rlapp.evaluate(result.run_dir, env=BitFlip, episodes=50).success_rate <= most


@pytest.mark.slow
def test_a_vector_environment_is_asked_too(climb):
    class Ladders(gym.vector.SyncVectorEnv):
        compute_reward = Ladder().compute_reward

    _, batch = climb(lambda: Ladders([Ladder] * 4))
    goal, after = batch.observation[DESIRED][:, 1], batch.next_observation[ACHIEVED][:, 1]
    assert (goal != 99).mean() == pytest.approx(0.8, abs=0.03)
    np.testing.assert_allclose(batch.reward[goal != 99], (goal - after)[goal != 99])


@pytest.mark.slow
def test_a_wrapper_that_scales_the_reward_scales_that_of_new_goals(climb):
    _, batch = climb(lambda: gym.wrappers.TransformReward(Ladder(), lambda reward: -3 * reward))
    goal, after = batch.observation[DESIRED][:, 1], batch.next_observation[ACHIEVED][:, 1]
    assert (goal != 99).mean() == pytest.approx(0.8, abs=0.05)
    np.testing.assert_allclose(batch.reward[goal != 99], -3 * (goal - after)[goal != 99])


def test_a_reward_that_cannot_be_computed_is_named_and_the_run_is_saved(tmp_path):
    class Broken(Ladder):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return 1 / 0

    settings = small_settings("sac", steps=256)
    with pytest.raises(rlapp.EnvError, match=r"(?s)ZeroDivisionError.*`hindsight=false`"):
        rlapp.train(Broken, run_dir=tmp_path / "run", settings=settings)
    assert rlapp.load(tmp_path / "run", last=True).steps == 64


@pytest.mark.slow
def test_it_resumes_exactly(tmp_path):
    class Stop(rlapp.Callback):
        def on_update(self, run):
            if run.steps == 352:
                raise ZeroDivisionError

    settings = small_settings("dqn", steps=512, dqn__priority_alpha=1, num_workers=0)
    target = "tests.toy_envs.goals:BitFlip"
    with pytest.raises(ZeroDivisionError):
        rlapp.train(target, run_dir=tmp_path / "a", settings=settings, callbacks=[Stop()])
    alone = rlapp.train(
        target, run_dir=tmp_path / "b", settings=settings | {"log.histograms": True}
    )
    assert rlapp.train(resume=tmp_path / "a").weights_sha256 == alone.weights_sha256
