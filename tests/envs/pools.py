"""What the tests of the pool and of its workers share."""

from contextlib import closing, contextmanager

import numpy as np

from rlapp.configs.loader import resolve
from rlapp.envs.hosted.instances import Instances
from rlapp.envs.hosted.pool import EnvPool
from rlapp.envs.hosted.probe import probe
from rlapp.envs.hosted.random_actions import random_action
from rlapp.envs.hosted.recipe import FACTORY_ENV, EnvRecipe
from tests.toy_envs import env_id


def toy_recipe(toy, **settings):
    return EnvRecipe(env_id(toy), **settings)


def open_pool(recipe, num_envs=3, **settings):
    settings = {"seed": 0, "num_workers": 0, "timeout": 60, **settings}
    return closing(EnvPool(recipe, probe(recipe), num_envs, **settings))


@contextmanager
def instances_of(env, **settings):
    """The owner of a run's instances, and the run's recipe."""
    factory = env if callable(env) else None
    config = resolve(FACTORY_ENV if factory else env, overrides=settings)
    with Instances() as instances:
        instances.follow(config)
        yield instances, EnvRecipe.from_config(config, factory)


def run(pool, steps, taken=None):
    """The results of legal random actions, which are the same in every call.

    Each has the observations, the final observations, reward, terminated, truncated and success.
    """
    rng, description, results = np.random.default_rng(1), pool.description, []
    for _ in range(steps):
        masks = pool.observe()[-1] if description.masked else [None] * pool.num_envs
        rows = [random_action(description, mask, rng).values() for mask in masks]
        actions = [np.stack(column) for column in zip(*rows, strict=True)]
        *pairs, (*outcomes, moves_again, success) = pool.step(actions)
        assert not moves_again.any()  # None of these environments names its turns.
        observations, finals = zip(*pairs, strict=True)
        results.append([*observations, *finals, *outcomes, success])
        if taken is not None:
            taken.append(actions)
    return results


assert_same = np.testing.assert_equal
