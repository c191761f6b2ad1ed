"""Opens an environment of any kind as training does, and plays it from Python."""

import contextlib
import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlapp.configs.loader import resolve
from rlapp.core.randomness import make_key
from rlapp.envs.kinds import open_environment
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.envs.vector.instances import Instances
from tests.envs.pools import ONE_STEP, collect

EXAMPLES = Path(__file__).parents[2] / "examples" / "environments"


def river(kind):
    return str(EXAMPLES / f"river_{kind}.py")


def synced(make, mode, count=None):
    """A factory of Gymnasium's own vector, of any size or of `count`."""
    if count:
        return lambda: gym.vector.SyncVectorEnv([make] * count, autoreset_mode=mode)
    return lambda num_envs: gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


@contextlib.contextmanager
def training_env(target, **settings):
    factory = target if callable(target) else None
    overrides = {**ONE_STEP, "num_envs": 4, "num_workers": 0, **settings}
    config = resolve(FACTORY_ENV if factory else target, overrides=overrides)
    with Instances() as instances:
        instances.follow(config)
        builder = EnvBuilder.from_config(config, factory)
        yield open_environment(builder, instances, stream=0, cores=1)


def play(env, steps, choose):
    """Each row's transitions, as dicts. `choose(row, number, observation)` gives an action."""
    if not env.compiled:
        return play_with_actors(env, steps, choose)
    state, drawn = env.reset(make_key(0, "reset")), env.draw(make_key(0, "draw"), steps)
    step = tf.function(env.step, jit_compile=True, autograph=False)
    seen, rows = env.observe(state), [[] for _ in range(env.num_envs)]

    def pick(nest, row):
        return {name: x.numpy()[row] for name, x in nest.items()}

    for t in range(steps):
        actions = [choose(row, len(own), pick(seen, row)) for row, own in enumerate(rows)]
        drawn_t = tf.nest.map_structure(lambda x, t=t: x[t], drawn)
        state, outcome = step(state, {"action": tf.constant(np.array(actions))}, drawn_t)
        for row in range(env.num_envs):
            names = ("reward", "terminated", "truncated", "success")
            rows[row].append(
                {"seen": pick(seen, row), "action": actions[row]}
                | {"final": pick(outcome.final_observation, row)}
                | pick({name: getattr(outcome, name) for name in names}, row)
            )
        seen = outcome.observation
    return rows


def play_with_actors(env, steps, choose):
    rows, fields = [[] for _ in range(env.num_envs)], env.description.observation_fields
    actions = []

    def act(seen):
        by_row = (dict(zip(fields, x, strict=True)) for x in zip(*seen, strict=True))
        actions[:] = [choose(row, len(rows[row]), x) for row, x in enumerate(by_row)]
        return [np.array(actions)]

    for _ in range(steps):
        rollout = copy.deepcopy(collect(env, act))
        (outcomes,) = rollout.outcomes
        assert not outcomes["idle"].all()
        for row in np.flatnonzero(~outcomes["idle"]):
            seen, final = ({k: x[0, row] for k, x in arrays.items()} for arrays in rollout[:2])
            outcome = dict(zip(outcomes.dtype.names, outcomes[row], strict=True))
            rows[row].append({"seen": seen, "action": actions[row], "final": final} | outcome)
    return rows
