"""What the tests of the pool and of its workers share."""

from contextlib import closing, contextmanager

import numpy as np

from rlapp.configs.loader import resolve
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.envs.vector.pool import EnvPool
from rlapp.spaces.random_actions import random_action
from tests.toy_envs import env_id


def toy_builder(toy, **settings):
    return EnvBuilder(env_id(toy), **settings)


def open_pool(builder, num_envs=3, **settings):
    settings = {"seed": 0, "num_workers": 0, "timeout": 60, **settings}
    return closing(EnvPool(builder, probe(builder), num_envs, **settings))


@contextmanager
def instances_of(env, **settings):
    """The owner of a run's instances, and the run's builder."""
    factory = env if callable(env) else None
    config = resolve(FACTORY_ENV if factory else env, overrides=settings)
    with Instances() as instances:
        instances.follow(config)
        yield instances, EnvBuilder.from_config(config, factory)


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
