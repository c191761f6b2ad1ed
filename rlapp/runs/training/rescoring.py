"""Scores a resumed run's checkpoints again, so that old scores never meet new ones."""

import dataclasses
import logging

from rlapp.core.state import assign_variables, read_variables
from rlapp.errors import CheckpointError
from rlapp.runs.policy import Policy
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import best_of
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training.evaluator import Evaluator
from rlapp.runs.training.rules import TrainerState, may_be_best

logger = logging.getLogger(__name__)


def score_again(
    folder: RunFolder, evaluator: Evaluator, policy: Policy, state: TrainerState
) -> None:
    """`policy` lends its networks. Nothing is written until every checkpoint has been played."""
    settings, checkpoints = policy.config.eval, folder.checkpoints()
    former_best, own_weights = best_of(checkpoints), read_variables(policy.agent.variables)
    for index, checkpoint in enumerate(checkpoints):
        was_evaluated = checkpoint.score is not None or (
            checkpoint.progress.get("evaluated") == checkpoint.steps > 0
        )
        checkpoint.score, checkpoint.minimizes = None, settings.minimize
        if was_evaluated and settings.episodes and _load(checkpoint, policy):
            report, standing = evaluator.judge(state, best_of(checkpoints[:index]), True)
            state.note_standing(report, standing.margin)
            checkpoint.progress |= {"lead": standing.margin, "constraints": state.constraints}
            if may_be_best(policy.config, checkpoint.steps):
                checkpoint.score, checkpoint.excess = standing.score, report.excess
            checkpoint.stochastic = state.stochastic
    assign_variables(policy.agent.variables, own_weights)
    best = best_of(checkpoints)
    state.best_score, state.best_excess = (best.score, best.excess) if best else (None, 0.0)
    state.best_constraints = best.progress["constraints"] if best else []
    if best is not former_best:
        state.stale_evaluations = 0
    checkpoints[-1].progress = dataclasses.asdict(state)
    for checkpoint in checkpoints:  # The newest comes last, and a resume reads its progress.
        checkpoint.store_score(settings)


def _load(checkpoint: Checkpoint, policy: Policy) -> bool:
    try:
        assign_variables(policy.agent.variables, checkpoint.weights())
    except CheckpointError as error:
        logger.warning("%s", error)
        return False
    return True
