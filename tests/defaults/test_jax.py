"""JAX environments as their users write and wrap them."""

import json

import jax.numpy as jnp
import pytest

import rlapp
from examples.environments.river_jax import River
from tests.learners import small_settings

PPO = small_settings("ppo", eval__every=0, eval__episodes=2, log__every=0, num_workers=0)


class Solved(River):
    """Three steps, each of which pays the 2 that solves a pair of equations."""

    def transition(self, state, action, rng, params=None):
        return state + 1

    def reward(self, state, action, next_state, rng, params=None):
        matrix = jnp.array([[1.0, 1.0], [1.0, -1.0]]) * next_state
        return jnp.linalg.solve(matrix, jnp.array([3.0, 1.0]) * next_state)[0]

    def terminal(self, state, rng, params=None):
        return state == 3


def logged(project):
    return json.loads((project / "run" / "metrics.jsonl").read_text().splitlines()[-1])


def test_linear_algebra_that_tensorflow_lacks_is_named_and_trains(cli, project):
    env, cause = f"{__name__}:Solved", "cannot run its `linalg.solve`"
    checked = cli("check-env", env)
    assert checked.status == 0 and cause in checked.said
    trained = cli("train", env, "--steps=64", "--run-dir=run", "--json", **PPO)
    assert cause in trained.said
    returns = trained.json["eval_return"], logged(project)["rollout/ep_rew_mean"]
    assert returns == pytest.approx((6, 6))
    assert cli("train", env, "--agent=alphazero").refuses(cause)


def test_gymnax_wrappers_change_what_is_trained_and_scored(project):
    gymnax = pytest.importorskip("gymnax")
    from gymnax.wrappers import purerl

    class Tripled(purerl.GymnaxWrapper):
        def step(self, key, state, action, params=None):
            observation, state, reward, *rest = self._env.step(key, state, action, params)
            return observation, state, 3 * reward, *rest

    def make():
        env, parameters = gymnax.make("MountainCar-v0")
        env = purerl.LogWrapper(Tripled(purerl.FlattenObservationWrapper(env)))
        return env, parameters.replace(max_steps_in_episode=4)

    result = rlapp.train(make, steps=64, run_dir="run", settings=PPO)
    row = logged(project)
    assert result.eval_return == row["rollout/ep_rew_mean"] == -12
    assert row["info_last/returned_episode_returns"] == -12
    alone = rlapp.evaluate("run", 1, env=lambda: Tripled(gymnax.make("MountainCar-v0")[0]))
    assert alone.returns == [-3 * alone.lengths[0]]
