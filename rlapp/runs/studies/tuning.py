"""Searches for better settings, checks the best on fresh seeds, and writes the winner."""

import json
import logging
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from rlapp.configs.loader import to_toml, with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import RlappError, UsageError
from rlapp.runs.storage.trust import remember
from rlapp.runs.studies.estimates import interquartile_mean, rank
from rlapp.runs.studies.hparams import HParamsTable
from rlapp.runs.studies.jobs import Job, objective, seeded_jobs
from rlapp.runs.studies.own_files import file_lock, write_own
from rlapp.runs.studies.pool import OnProgress, fitting_jobs, on_one_core, train_all
from rlapp.runs.studies.releases import releases
from rlapp.runs.studies.request import Request
from rlapp.runs.studies.search_space import SearchSpace, settings_of
from rlapp.runs.studies.trials import TrialRunner, excess_of, scores_of, set_aside_if_unscored
from rlapp.runs.studies.tune_folder import TRIALS_LOCK, OpenStudy, open_study
from rlapp.runs.studies.tune_storage import STORAGE_ERRORS, first_line

logger = logging.getLogger(__name__)

_FINALISTS = 3


@dataclass(frozen=True)
class Finalist:
    trial: int | None  # None is the config that the search started from.
    settings: dict[str, Any]
    search_score: float | None
    score: float | None  # On the fresh seeds; None if one of them failed.
    eval_return: float | None
    opponent: str | None = None  # In a two-player game, whom the returns are against.
    excess: float = 0.0  # Over the constraints, on the fresh seeds.


@dataclass(frozen=True)
class TuneResult:
    run_dir: str
    study: str
    config_path: str
    completed: int
    pruned: int
    failed: int
    finalists: list[Finalist]  # The best first.
    metric: str  # The tag of which the scores are.
    minimize: bool

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)


def tune(
    config: Config,
    space: SearchSpace,
    *,
    trials: int,
    seeds: int,
    storage_url: str | None,
    folder: Path | None,
    size: int | None,
    on_progress: OnProgress,
    request: Request | None = None,
) -> TuneResult:
    """Brings the study up to `trials` trials, then checks its best on `seeds` fresh seeds.

    `request` is the command that gave `config` and `space`, by which a study keeps its defaults.
    """
    objective(config)  # Refuses a config with no evaluations, before any folder is made.
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        opened = open_study(config, space, request, storage_url, folder)
        return _tune(opened, trials, seeds, size, on_progress)
    except STORAGE_ERRORS as error:
        raise RlappError(
            f"The study's storage failed: {first_line(error)}. Mend it, and run this again."
        ) from None


def _tune(
    opened: OpenStudy, trials: int, seeds: int, size: int | None, on_progress: OnProgress
) -> TuneResult:
    config, space, folder = opened.search.config, opened.search.space, opened.folder
    name, goal = opened.search.study_name, objective(config)
    size = fitting_jobs([on_one_core(config)], size)
    remember(config)
    logger.info("Study %s: %d trials, %d at a time, in %s", name, trials, size, folder)
    table = HParamsTable(space, [on_one_core(config)], space)
    runner = TrialRunner(opened, table)
    runner.run(trials, size, on_progress)
    history = opened.study.get_trials(deepcopy=False)
    complete = [trial for trial in history if trial.state == TrialState.COMPLETE]
    if not complete:
        cause = f"\n  The last one: {runner.last_failure}" if runner.last_failure else ""
        raise RlappError(
            f"No trial finished with a score; their logs are in {folder / 'trials'}. Mend the "
            "cause, then choose another --run-dir, or raise --trials if you changed no code."
            + cause
        )
    complete.sort(key=lambda trial: rank(excess_of(trial), trial.value, goal.minimize))
    logger.info("Checking the best trials, and the starting config, on fresh seeds.")
    # A second process in this folder waits here, and then finds the runs done.
    with file_lock(folder / ".finalists.lock"):
        finalists = _check(opened, complete[:_FINALISTS], seeds, size, on_progress, table)
    path, winner = folder / "best.toml", with_overrides(config, finalists[0].settings)
    with file_lock(folder / TRIALS_LOCK):
        write_own(path, to_toml(winner).encode(), lambda x: _is_earlier_winner(x, opened))
    states = Counter(trial.state for trial in history)
    counts = (states[x] for x in (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL))
    completed, pruned, failed = counts
    return TuneResult(str(folder), name, str(path), completed, pruned, failed, finalists, *goal)


def _is_earlier_winner(found: bytes, opened: OpenStudy) -> bool:
    """Whether a release wrote just this for the start, or for one of the finalists it checked."""
    search = opened.search
    trials = optuna.load_study(study_name=search.name, storage=opened.storage).trials
    checked = (x for x in trials if _finalist_folder(opened.folder, x.number).exists())
    for settings in ({}, *(settings_of(x.params, search.space) for x in checked)):
        for release in releases():
            with suppress(UsageError, KeyError):
                written = release.to_toml(with_overrides(search.config, settings))
                if written.encode().splitlines() == found.splitlines():
                    return True
    return False


def _finalist_folder(folder: Path, trial: int | None) -> Path:
    return folder / "finalists" / ("start" if trial is None else f"trial-{trial:03}")


def _check(
    opened: OpenStudy,
    best: list[FrozenTrial],
    seeds: int,
    size: int,
    on_progress: OnProgress,
    table: HParamsTable,
) -> list[Finalist]:
    """A best trial is partly a lucky one, so each meets the starting config on fresh seeds."""
    config, space = opened.search.config, opened.search.space
    entrants = [Finalist(None, {}, None, None, None)]
    for trial in best:
        settings = settings_of(trial.params, space)
        if all(settings != entrant.settings for entrant in entrants):
            entrants.append(Finalist(trial.number, settings, trial.value, None, None))
    jobs = [
        seeded_jobs(
            on_one_core(with_overrides(config, entrant.settings)),
            seeds,
            _finalist_folder(opened.folder, entrant.trial),
        )
        for entrant in entrants
    ]
    queue = [job for runs in jobs for job in runs]
    for job in queue:
        set_aside_if_unscored(job)
    train_all(
        queue, size, opened.code, "Fresh seeds", on_progress, lambda x: table.add_run(x, _score(x))
    )
    finalists = [_scored(entrant, runs) for entrant, runs in zip(entrants, jobs, strict=True)]
    if all(finalist.score is None for finalist in finalists):
        logs = opened.folder / "finalists"
        raise RlappError(f"Every finalist failed on a fresh seed. Their logs are in {logs}.")
    return sorted(finalists, key=lambda x: rank(x.excess, x.score, objective(config).minimize))


def _score(job: Job) -> float | None:
    return None if job.final_score() is None else scores_of(job, ended=True)[-1]


def _scored(entrant: Finalist, jobs: list[Job]) -> Finalist:
    returns = [job.final_return() for job in jobs]
    scores = [_score(job) for job in jobs]
    if None in returns or None in scores:
        return entrant
    excesses = [job.final_excess() for job in jobs]
    score, eval_return, excess = interquartile_mean(np.array([scores, returns, excesses])).tolist()
    opponent = jobs[0].config.eval.opponent if jobs[0].final_games() else None
    return replace(entrant, score=score, eval_return=eval_return, opponent=opponent, excess=excess)
