"""Moves a learner's state to and from a checkpoint's arrays.

In `training.safetensors`, `counters/` and `engine/` are common to all replicas, and `replicas/N/`
holds one replica's environments, memory and buffer.
"""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import safetensors.numpy
import tensorflow as tf

from rlapp.core.learner import Learner
from rlapp.core.records import Environment
from rlapp.core.replica import Replica
from rlapp.core.replica_group import ReplicaGroup
from rlapp.core.spaces import Arrays
from rlapp.core.state import assign_variables, named_leaves, read_variables
from rlapp.envs.hosted.bridge import HostedEnv
from rlapp.runs.storage.checkpoints import weights_sha256

logger = logging.getLogger(__name__)


def read_weights(learner: Learner) -> Arrays:
    return read_variables(learner.agent.weights())


def read_training(learner: Learner, envs: Sequence[Environment]) -> Arrays:
    arrays = read_variables(learner.shared_state(learner.replicas[0]))
    for replica, env in zip(learner.replicas, envs, strict=True):
        own = {"collector": read_variables(replica.collector.state())}
        if _buffer_outlasts_a_rollout(replica):
            own["buffer"] = replica.buffer.snapshot()
        if isinstance(env, HostedEnv):
            own["episodes"] = env.pool.snapshot(rewind=env.failure is not None)
        arrays |= named_leaves(own, f"replicas/{replica.index}")
    return arrays


def set_weights(learner: Learner, weights: Arrays) -> None:
    """Gives every replica of every worker the chief's `weights`."""
    weights = _from_chief(learner.group, weights)
    for replica in learner.replicas:
        assign_variables(replica.agent.weights(), weights)


def keep_workers_in_step(learner: Learner) -> None:
    """Workers apply the same gradients, but different processors can round them differently."""
    group = learner.group
    if group.workers > 1:
        weights = read_weights(learner)
        digest = weights_sha256(weights)
        differs = digest != group.from_chief(digest)
        if differs:
            logger.warning("This worker's weights had drifted, and are set to the chief's.")
        if group.sum_over_workers(np.array([differs], np.int64))[0]:
            set_weights(learner, weights)


def restore(
    learner: Learner, envs: Sequence[Environment], weights: Arrays, training: Arrays
) -> None:
    """Goes on from the chief's arrays. Replicas that they do not hold start fresh episodes."""
    set_weights(learner, weights)
    common = {name: array for name, array in training.items() if not name.startswith("replicas/")}
    common = _from_chief(learner.group, common)
    fresh = 0
    for replica, env in zip(learner.replicas, envs, strict=True):
        assign_variables(learner.shared_state(replica), common)
        own = _under(training, f"replicas/{replica.index}")
        with tf.device(replica.device):
            fresh += _restore_replica(replica, env, own) if own else env.num_envs
    if fresh:
        logger.warning(
            "%d of %d environments start fresh episodes: theirs were not saved, were too long, or "
            "did not replay to the same observation. The run goes on, but not exactly as it would "
            "have.",
            *(fresh, sum(env.num_envs for env in envs)),
        )


def roll_back(learner: Learner, weights: Arrays, training: Arrays) -> None:
    """Returns to the chief's weights and optimizers, at a lower rate. Steps keep counting."""
    recovery = learner.agent.config.recovery
    set_weights(learner, weights)
    optimizers = _from_chief(learner.group, _under(training, "engine/optimizers"))
    for replica in learner.replicas:
        engine = replica.engine
        if recovery.fresh_optimizers:
            optimizers = {name: np.zeros_like(array) for name, array in optimizers.items()}
        assign_variables(engine.state()["optimizers"], optimizers)
        engine.rate_scale.assign(engine.rate_scale * recovery.learning_rate_factor)
        engine.skipped_in_a_row.assign(0)
        # What diverged networks wrote into the memory and the buffer would spoil these too.
        written = (replica.collector.state()["memory"], replica.buffer.fields.extras)
        for variable in tf.nest.flatten(written):
            if variable.dtype.is_floating:
                variable.assign(tf.where(tf.math.is_finite(variable), variable, 0.0))


def _restore_replica(replica: Replica, env: Environment, own: Arrays) -> int:
    """Returns how many of its environments had to start afresh."""
    assign_variables(replica.collector.state(), _under(own, "collector"))
    if _buffer_outlasts_a_rollout(replica):
        replica.buffer.restore(_under(own, "buffer"))
    if not isinstance(env, HostedEnv):
        return 0
    restarted = np.array(env.pool.restore(_under(own, "episodes")))
    if restarted.any():
        replica.forget_episodes(tf.constant(restarted))
    return int(restarted.sum())


def _buffer_outlasts_a_rollout(replica: Replica) -> bool:
    return replica.buffer.length > replica.agent.config.agent_settings.rollout_steps


def _under(arrays: Mapping[str, np.ndarray], folder: str) -> Arrays:
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _from_chief(group: ReplicaGroup, arrays: Arrays) -> Arrays:
    if group.workers == 1:
        return arrays
    return safetensors.numpy.load(group.broadcast(safetensors.numpy.save(arrays)))
