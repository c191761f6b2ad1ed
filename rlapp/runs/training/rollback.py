"""Sends a run that has gone wrong back to an earlier checkpoint."""

import logging

import numpy as np
import tensorflow as tf

from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.core.state import assign_variables, under
from rlapp.errors import CheckpointError
from rlapp.runs.distributed.replication import chiefs_arrays, set_weights
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)


def checkpoint_to_return_to(folder: RunFolder) -> Checkpoint | None:
    try:
        if best := folder.best():
            best.verify()
            return best
    except CheckpointError as error:
        logger.warning("%s", error)
    return folder.newest_intact()


def roll_back(loop: TrainingLoop, target: Checkpoint | None) -> None:
    """Returns to the weights and optimizers of the chief's `target`, at a lower rate.

    Steps keep counting.
    """
    learner = loop.learner
    recovery = learner.agent.config.recovery
    set_weights(learner, target.weights() if target else {})
    engines = under(target.training() if target else {}, "engine")
    engines = chiefs_arrays(learner.group, engines)
    if recovery.fresh_optimizers:
        engines = {name: np.zeros_like(array) for name, array in engines.items()}
    spoilt = [collector.carry for collector in loop.collectors]
    for role, own in learner.roles.items():
        for replica in own.replicas:
            engine, fields = replica.engine, replica.buffer.fields
            optimizers = under(engines, f"{role}/optimizers".lstrip("/"))
            assign_variables(engine.state()["optimizers"], optimizers)
            engine.rate_scale.assign(engine.rate_scale * recovery.learning_rate_factor)
            for stage in engine.stages:
                stage.skipped_in_a_row.assign(0)
            spoilt += [fields.action, fields.extras]
    # What diverged networks wrote into the carry and the buffer would spoil these too.
    for variable in tf.nest.flatten(spoilt):
        if variable.dtype.is_floating:
            variable.assign(tf.where(tf.math.is_finite(variable), variable, 0))
