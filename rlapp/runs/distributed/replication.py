"""Keeps the same weights on every replica of every worker."""

import logging

import numpy as np
import safetensors.numpy

from rlapp.core.loop.learner import Learner
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.state import assign_variables, read_variables
from rlapp.runs.storage.checkpoints import weights_sha256
from rlapp.spaces.description import Arrays

logger = logging.getLogger(__name__)


def read_weights(learner: Learner) -> Arrays:
    return read_variables(learner.agent.variables)


def set_weights(learner: Learner, weights: Arrays) -> None:
    """Gives every replica of every worker the chief's `weights`."""
    weights = chiefs_arrays(learner.group, weights)
    for agent in learner.agents:
        assign_variables(agent.variables, weights)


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


def chiefs_arrays(group: ReplicaGroup, arrays: Arrays) -> Arrays:
    if group.workers == 1:
        return arrays
    return safetensors.numpy.load(group.broadcast(safetensors.numpy.save(arrays)))
