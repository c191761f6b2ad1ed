"""Moves all that training has beside its weights to and from `training.safetensors`.

There, `counters/` and `engine/` are common to all replicas, and `replicas/N/` holds one replica's
environments, carry and buffer.
"""

import logging

import tensorflow as tf

from rlapp.core.env_call import CHANGES
from rlapp.core.environment import Environment
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.core.roles import by_role
from rlapp.core.state import assign_variables, named_leaves, read_variables, under
from rlapp.runs.distributed.replication import chiefs_arrays
from rlapp.spaces.description import Arrays

logger = logging.getLogger(__name__)


def read_training(loop: TrainingLoop) -> Arrays:
    learner = loop.learner
    arrays = read_variables(learner.shared_state(0))
    for index, collector in enumerate(loop.collectors):
        replicas = learner.replicas_on(index)
        buffers = {k: x.buffer.snapshot() if x.saves_buffer else {} for k, x in replicas.items()}
        own = {
            "collector": read_variables(collector.state()),
            "learner": read_variables(by_role({k: x.state() for k, x in replicas.items()})),
            "buffer": by_role(buffers),
            "episodes": collector.env.snapshot(),
        }
        arrays |= named_leaves(own, f"replicas/{loop.group.first_index + index}")
    return arrays


def has_python_episodes(training: Arrays) -> bool:
    return bool(under(training, "replicas/0/episodes"))


def restore_training(loop: TrainingLoop, training: Arrays) -> None:
    """Goes on from the chief's arrays. Replicas that they do not hold start fresh episodes."""
    learner = loop.learner
    common = {name: array for name, array in training.items() if not name.startswith("replicas/")}
    if CHANGES in (episodes := under(training, "replicas/0/episodes")):
        common[CHANGES] = episodes[CHANGES]
    common = chiefs_arrays(learner.group, common)
    fresh = 0
    for index in range(len(learner.agents)):
        assign_variables(learner.shared_state(index), common)
    for index in range(len(loop.envs)):
        own = under(training, f"replicas/{loop.group.first_index + index}")
        fresh += (
            _restore_replica(loop, index, own) if own else _start_afresh(loop.envs[index], common)
        )
    learner.wait_for_buffers()
    if fresh:
        logger.warning(
            "%d of %d environments start fresh episodes: theirs could not be saved, were too long, "
            "or did not replay to the same observation. The run goes on, but not exactly as it "
            "would have.",
            *(fresh, sum(env.num_envs for env in loop.envs)),
        )


def _start_afresh(env: Environment, common: Arrays) -> int:
    """It is given what callbacks had changed in the first replica's environments."""
    if CHANGES in common:
        env.drop_episodes()
        env.restore(env.snapshot() | {CHANGES: common[CHANGES]})
    return env.num_envs


def _restore_replica(loop: TrainingLoop, index: int, own: Arrays) -> int:
    """Returns how many of its environments had to start afresh."""
    replicas, collector = loop.learner.replicas_on(index), loop.collectors[index]
    assign_variables(collector.state(), under(own, "collector"))
    assign_variables(by_role({k: x.state() for k, x in replicas.items()}), under(own, "learner"))
    for role, replica in replicas.items():
        if replica.saves_buffer:
            with tf.device(replica.buffer_device):
                replica.buffer.restore(under(own, f"buffer/{role}".rstrip("/")))
    restarted = collector.env.restore(under(own, "episodes"))
    loop.forget_episodes(index, restarted)
    return int(restarted.sum())
