"""What the tests of the pool and of its workers share."""

from contextlib import closing, contextmanager

import numpy as np

from rlapp.configs.loader import resolve
from rlapp.core.environment import PolicyForActors, collect_side_by_side
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.envs.placement import Placement
from rlapp.envs.vector.actor import Seeds
from rlapp.envs.vector.instances import Instances
from rlapp.envs.vector.pool import ActorPool
from rlapp.envs.vector.restarts import Restarts
from rlapp.spaces.random_actions import random_action
from tests.toy_envs import env_id

SHARED = Placement(1, True, is_optional=True)
ONE_STEP = {"agent": "reinforce", "reinforce.rollout_steps": 1}


def toy_builder(toy, **settings):
    return EnvBuilder(env_id(toy), **settings)


def open_pool(builder, num_envs=3, *, seed=0, stream=0, num_workers=0, steps=1, **more):
    """`num_workers="auto"` shares the rows between this process and a worker."""
    placement = SHARED if num_workers == "auto" else Placement(num_workers, not num_workers)
    more = {"timeout": 60, "restarts": Restarts(), **more}
    seeds, shape = Seeds(seed, stream), (steps, num_envs)
    return closing(ActorPool(builder, probe(builder), seeds, shape, placement, **more))


@contextmanager
def instances_of(env, **settings):
    """The owner of a run's instances, and the run's builder."""
    factory = env if callable(env) else None
    config = resolve(FACTORY_ENV if factory else env, overrides=ONE_STEP | settings)
    with Instances() as instances:
        instances.follow(config)
        yield instances, EnvBuilder.from_config(config, factory)


def collect(pool, act):
    """One rollout. `act` takes a batch of each observation field, and gives one of each leaf."""
    if not hasattr(pool, "act"):
        pool.use_policy(PolicyForActors(lambda seen: pool.act(seen)))
    pool.act = act
    return collect_side_by_side([pool])[0]


def run(pool, steps, taken=None):
    """The results of legal random actions, which are the same in every call.

    Each has the observations, the final observations, reward, terminated, truncated and success.
    """
    rng, description, results = np.random.default_rng(1), pool.description, []

    def act(seen):
        masks = seen[-1] if description.masked else [None] * pool.num_envs
        rows = [random_action(description, mask, rng).values() for mask in masks]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    while len(results) < steps:
        outcomes, rollout = collect(pool, act).outcomes, pool.actors.rollout
        assert not outcomes["moves_again"].any()  # None of these environments names its turns.
        for t, step in enumerate(outcomes):
            seen = [x[t + 1].copy() for x in rollout.observations]
            numbers = (step[x] for x in ("reward", "terminated", "truncated", "success"))
            finals = [x[t].copy() for x in rollout.finals]
            results.append([*seen, *finals, *(x.astype(np.float32) for x in numbers)])
            if taken is not None:
                taken.append([x[t].copy() for x in rollout.actions])
    return results


assert_same = np.testing.assert_equal
