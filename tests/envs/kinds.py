"""Opens an environment of any kind as training does, and plays it from Python."""

import contextlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlapp.configs.loader import resolve
from rlapp.core.randomness import make_key
from rlapp.envs.kinds import open_environment
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.envs.vector.instances import Instances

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
    overrides = {"agent": "ppo", "num_envs": 4, "num_workers": 0, **settings}
    config = resolve(FACTORY_ENV if factory else target, overrides=overrides)
    with Instances() as instances:
        instances.follow(config)
        builder = EnvBuilder.from_config(config, factory)
        yield open_environment(builder, instances, stream=0, cores=1)


def play(env, steps, choose):
    """Each row's transitions, as dicts. `choose(row, number, observation)` gives an action."""
    state, drawn = env.reset(make_key(0, "reset")), env.draw(make_key(0, "draw"), steps)
    step = tf.function(env.step, jit_compile=True, autograph=False) if env.compiled else env.step
    seen, rows = env.observe(state), [[] for _ in range(env.num_envs)]

    def pick(nest, row):
        return {name: x.numpy()[row] for name, x in nest.items()}

    for t in range(steps):
        actions = [choose(row, len(own), pick(seen, row)) for row, own in enumerate(rows)]
        drawn_t = tf.nest.map_structure(lambda x, t=t: x[t], drawn)
        try:
            state, outcome = step(state, {"action": tf.constant(np.array(actions))}, drawn_t)
        except (tf.errors.OpError, StopIteration):
            raise env.failure from None
        idle = outcome.idle.numpy() if env.may_idle else np.zeros(env.num_envs, bool)
        assert not idle.all()
        for row in np.flatnonzero(~idle):
            names = ("reward", "terminated", "truncated", "success")
            rows[row].append(
                {"seen": pick(seen, row), "action": actions[row]}
                | {"final": pick(outcome.final_observation, row)}
                | pick({name: getattr(outcome, name) for name in names}, row)
            )
        seen = outcome.observation
    return rows
