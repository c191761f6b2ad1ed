"""Scores a run anew if an evaluation stopped it, since that one was chosen for its result."""

import logging
from contextlib import suppress
from pathlib import Path

from rlapp.core.seeds import derive_seed
from rlapp.errors import EnvError, UsageError
from rlapp.runs.evaluation.evaluate import evaluate
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.studies.jobs import FRESH, objective
from rlapp.runs.studies.own_files import update_notes

logger = logging.getLogger(__name__)

_CHOSEN_BY_SCORE = ("target_return", "patience")


def note_fresh_score(run: Path) -> None:
    """Plays as many other episodes with its last policy, if that is how the run ended."""
    last = find_checkpoint(run, last=True)
    if last.progress.get("status") not in _CHOSEN_BY_SCORE or not last.unchecked_config.has_env:
        return
    config = last.unchecked_config
    metric, tag = config.eval.metric, objective(config).tag
    try:
        report = evaluate(
            last.path, config.eval.episodes, seed=derive_seed(config.seed, "study", bits=31)
        )
    except EnvError as error:  # These episodes would fail again, and the run would never count.
        logger.warning(
            "Its score is that of the evaluation that stopped it. Others failed: %s", error
        )
        return
    row = {tag: 0.0} if config.eval.is_count else {}
    with suppress(UsageError):
        row[tag] = report.metric(metric)
    update_notes(run, **{FRESH: report.scalars() | row | {"step": last.steps}})
