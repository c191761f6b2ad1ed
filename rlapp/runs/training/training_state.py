"""Moves all that a learner has beside its weights to and from `training.safetensors`.

There, `counters/` and `engine/` are common to all replicas, and `replicas/N/` holds one replica's
environments, carry and buffer.
"""

import logging

import tensorflow as tf

from rlapp.core.env_call import CHANGES
from rlapp.core.loop.learner import Learner
from rlapp.core.loop.replica import Replica
from rlapp.core.state import assign_variables, named_leaves, read_variables, under
from rlapp.runs.distributed.replication import chiefs_arrays
from rlapp.spaces.description import Arrays

logger = logging.getLogger(__name__)


def read_training(learner: Learner) -> Arrays:
    arrays = read_variables(learner.shared_state(learner.replicas[0]))
    for replica in learner.replicas:
        own = {
            "collector": read_variables(replica.collector.state()),
            "buffer": replica.buffer.snapshot() if replica.saves_buffer else {},
            "episodes": replica.env.snapshot(),
        }
        arrays |= named_leaves(own, f"replicas/{replica.index}")
    return arrays


def has_hosted_episodes(training: Arrays) -> bool:
    return bool(under(training, "replicas/0/episodes"))


def restore_training(learner: Learner, training: Arrays) -> None:
    """Goes on from the chief's arrays. Replicas that they do not hold start fresh episodes."""
    common = {name: array for name, array in training.items() if not name.startswith("replicas/")}
    if CHANGES in (episodes := under(training, "replicas/0/episodes")):
        common[CHANGES] = episodes[CHANGES]
    common = chiefs_arrays(learner.group, common)
    fresh = 0
    for replica in learner.replicas:
        assign_variables(learner.shared_state(replica), common)
        own = under(training, f"replicas/{replica.index}")
        with tf.device(replica.device):
            fresh += _restore_replica(replica, own) if own else _start_afresh(replica, common)
    learner.wait_for_buffers()
    if fresh:
        logger.warning(
            "%d of %d environments start fresh episodes: theirs could not be saved, were too long, "
            "or did not replay to the same observation. The run goes on, but not exactly as it "
            "would have.",
            *(fresh, sum(replica.env.num_envs for replica in learner.replicas)),
        )


def _start_afresh(replica: Replica, common: Arrays) -> int:
    """Its environments are given what callbacks had changed in the first replica's."""
    if CHANGES in common:
        replica.env.drop_episodes()
        replica.env.restore(replica.env.snapshot() | {CHANGES: common[CHANGES]})
    return replica.env.num_envs


def _restore_replica(replica: Replica, own: Arrays) -> int:
    """Returns how many of its environments had to start afresh."""
    assign_variables(replica.collector.state(), under(own, "collector"))
    if replica.saves_buffer:
        replica.buffer.restore(under(own, "buffer"))
    restarted = replica.env.restore(under(own, "episodes"))
    if restarted.any():
        replica.forget_episodes(tf.constant(restarted))
    return int(restarted.sum())
