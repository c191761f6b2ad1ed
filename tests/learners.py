"""Builds learners directly, without a run around them."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlapp.agents import BUILT_IN
from rlapp.configs.agent_lookup import settings_class
from rlapp.configs.agent_settings import OfflineSettings
from rlapp.configs.loader import resolve
from rlapp.core.agent_factory import make_agent
from rlapp.core.environment import CompiledEnvironment, Outcome
from rlapp.core.loop.overlap import OverlappedLoop
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.envs.compiled.registry import find_builtin_copy
from rlapp.spaces.description import EnvDescription

TD3 = "examples.td3:TD3"
OFFLINE = [agent for agent in BUILT_IN if issubclass(settings_class(agent), OfflineSettings)]
AGENTS = [*(agent for agent in BUILT_IN if agent not in OFFLINE), TD3]
# Settings under which each agent compiles quickly and updates within a few iterations.
SMALL = {
    "ppo": {"ppo.rollout_steps": 16, "ppo.epochs": 2, "ppo.minibatches": 2},
    "reinforce": {"reinforce.rollout_steps": 16},
    "pqn": {"pqn.rollout_steps": 16, "pqn.epochs": 2, "pqn.minibatches": 2},
    "muzero": {
        "muzero.simulations": 4,
        "muzero.unroll_steps": 2,
        "muzero.batch_size": 16,
        "muzero.state_size": 8,
        "muzero.learning_starts": 0,
        "muzero.replay_size": 256,
    },
    "alphazero": {
        "alphazero.simulations": 4,
        "alphazero.batch_size": 16,
        "alphazero.updates_per_step": 0.1,
        "alphazero.learning_starts": 0,
        "alphazero.replay_size": 256,
        "network.channels": 4,
        "network.blocks": 1,
    },
    **{
        agent: {
            f"{section}.batch_size": 16,
            f"{section}.rollout_steps": 8,
            f"{section}.updates_per_step": 0.1,  # Three a rollout: an actor's period spans them.
            f"{section}.learning_starts": 64,
            f"{section}.replay_size": 256,
        }
        for agent, section in (("sac", "sac"), ("dqn", "dqn"), (TD3, "td3"))
    },
}


def small_settings(agent, **more):
    """Keyword names spell dots as double underscores.

    XLA takes two thirds of a short run's time, so a test that is about it says `xla="auto"`.
    """
    dotted = {key.replace("__", "."): value for key, value in more.items()}
    shared = {"agent": agent, "num_envs": 4, "network.hidden": [16], "xla": "never"}
    return shared | SMALL[agent] | dotted


def task_for(agent):
    return "Pendulum-v1" if settings_class(agent).actions == "continuous" else "CartPole-v1"


def make_config(agent="ppo", **more):
    return resolve("Untuned-v0", overrides=small_settings(agent, **more))


class LoopAndLearner:
    """Has the attributes of both."""

    def __init__(self, loop):
        self.loop = loop

    def __getattr__(self, name):
        return getattr(self.loop if hasattr(self.loop, name) else self.loop.learner, name)


def make_learner(config, env=None, group=None):
    group = group or ReplicaGroup(["/CPU:0"])
    envs = [
        env or find_builtin_copy(task_for(config.agent), {}, config.num_envs) for _ in group.devices
    ]
    kind = OverlappedLoop if config.overlap else TrainingLoop
    return LoopAndLearner(kind(lambda: make_agent(envs[0].description, config), envs, group))


def two_replicas():
    devices = ["/CPU:0", "/CPU:1"]
    return ReplicaGroup(devices, tf.distribute.MirroredStrategy(devices))


class Corridor(CompiledEnvironment):
    """A compiled environment that pays 1 a step and ends after `length` steps, whatever is done.

    If it terminates, it shows the step as a one-hot. If it is truncated, it always looks the same.
    """

    def __init__(self, num_envs, length, terminates):
        self.num_envs, self.length, self.terminates = num_envs, length, terminates
        box = spaces.Box(0, 1, (length + 1,), np.float32)
        self.description = EnvDescription(box, spaces.Discrete(2))

    def reset(self, key):
        return {"step": tf.zeros([self.num_envs], tf.int64)}

    def observe(self, state):
        return {"observation": tf.one_hot(state["step"] * int(self.terminates), self.length + 1)}

    def draw(self, key, steps):
        return {}

    def step(self, state, action, drawn):
        step = state["step"] + 1
        ended = step == self.length
        state = {"step": tf.where(ended, tf.zeros_like(step), step)}
        ones = tf.ones([self.num_envs])
        return state, Outcome(
            self.observe(state),
            self.observe({"step": step}),
            ones,
            ended & self.terminates,
            ended & (not self.terminates),
            ones * np.nan,
        )
