"""Searches for better settings, checks the best on fresh seeds, and writes the winner."""

import json
import logging
import re
import time
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import FileLock
from optuna.exceptions import OptunaError
from optuna.trial import TrialState
from sqlalchemy import URL
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from rlapp.configs.loader import to_toml, with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import RlappError, UsageError
from rlapp.runs.storage import files
from rlapp.runs.studies.estimates import interquartile_mean
from rlapp.runs.studies.hparams import HParamsTable
from rlapp.runs.studies.jobs import Job, make_study_folder, objective, seeded_jobs
from rlapp.runs.studies.names import default_folder, digest, identity_of
from rlapp.runs.studies.pool import OnProgress, fitting_jobs, on_one_core, train_all
from rlapp.runs.studies.search_space import SearchSpace, settings_of
from rlapp.runs.studies.trials import TrialRunner, running_scores

logger = logging.getLogger(__name__)

_FINALISTS = 3
_CONNECT_ATTEMPTS = 3


@dataclass(frozen=True)
class Finalist:
    trial: int | None  # None is the config that the search started from.
    settings: dict[str, Any]
    search_score: float | None
    score: float | None  # On the fresh seeds; None if one of them failed.
    eval_return: float | None
    opponent: str | None = None  # In a two-player game, whom the returns are against.


@dataclass(frozen=True)
class TuneResult:
    run_dir: str
    study: str
    config_path: str
    completed: int
    pruned: int
    failed: int
    finalists: list[Finalist]  # The best first.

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
) -> TuneResult:
    """Brings the study up to `trials` trials, then checks its best on `seeds` fresh seeds."""
    # Processes share a study exactly when they search the same space from the same config.
    name = f"{config.env}-{config.agent}-{digest(identity_of(config) + repr(space))}"
    identity = f"{name} {digest(re.sub('//.*@', '//', storage_url or ''))}\n"
    folder = folder or default_folder("tune", config.env, identity)
    size, goal = fitting_jobs([on_one_core(config)], size), objective(config)
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    make_study_folder(folder)
    with FileLock(folder / ".trials.lock"):
        _check_folder(folder, identity)
        storage, study = _open_study(storage_url or _embedded_url(folder), name, goal.minimize)
        with files.writing_in(folder):
            files.replace_file(folder / ".study", identity.encode())
    logger.info("Study %s: %d trials, %d at a time, in %s", name, trials, size, folder)
    table = HParamsTable(space, [on_one_core(config)], space)
    try:
        TrialRunner(storage, study, config, space, folder, table).run(trials, size, on_progress)
        history = study.get_trials(deepcopy=False)
    except (SQLAlchemyError, OptunaError) as error:
        raise RlappError(
            f"The study's storage failed: {_first_line(error)}. Mend it, and run this again."
        ) from None

    complete = [trial for trial in history if trial.state == TrialState.COMPLETE]
    if not complete:
        raise RlappError(
            f"No trial finished; their logs are in {folder / 'trials'}. Mend the cause, then "
            "raise --trials or choose another --run-dir."
        )
    best = sorted(complete, key=lambda trial: trial.value or 0.0, reverse=not goal.minimize)[
        :_FINALISTS
    ]
    logger.info("Checking the best trials, and the starting config, on fresh seeds.")
    # A second process in this folder waits here, and then finds the runs done.
    with FileLock(folder / ".finalists.lock"):
        finalists = _check(
            config, space, best, seeds, folder / "finalists", size, on_progress, table
        )
        path = folder / "best.toml"
        with files.writing_in(folder):
            files.replace_file(
                path, to_toml(with_overrides(config, finalists[0].settings)).encode()
            )
    states = Counter(trial.state for trial in history)
    pruned, failed = states[TrialState.PRUNED], states[TrialState.FAIL]
    return TuneResult(str(folder), name, str(path), len(complete), pruned, failed, finalists)


def _check(
    config: Config,
    space: SearchSpace,
    best: list[optuna.trial.FrozenTrial],
    seeds: int,
    folder: Path,
    size: int,
    on_progress: OnProgress,
    table: HParamsTable,
) -> list[Finalist]:
    """A best trial is partly a lucky one, so each meets the starting config on fresh seeds."""
    entrants = [Finalist(None, {}, None, None, None)]
    for trial in best:
        settings = settings_of(trial.params, space)
        if all(settings != entrant.settings for entrant in entrants):
            entrants.append(Finalist(trial.number, settings, trial.value, None, None))
    jobs = [
        seeded_jobs(
            on_one_core(with_overrides(config, entrant.settings)),
            seeds,
            folder / ("start" if entrant.trial is None else f"trial-{entrant.trial:03}"),
        )
        for entrant in entrants
    ]
    queue = [job for runs in jobs for job in runs]
    train_all(queue, size, "Fresh seeds", on_progress, lambda job: table.add_run(job, _score(job)))
    finalists = [_scored(entrant, runs) for entrant, runs in zip(entrants, jobs, strict=True)]
    if all(finalist.score is None for finalist in finalists):
        raise RlappError(f"Every finalist failed on a fresh seed. Their logs are in {folder}.")
    sign = 1 if objective(config).minimize else -1
    return sorted(finalists, key=lambda x: (x.score is None, sign * (x.score or 0.0)))


def _score(job: Job) -> float | None:
    if job.final_score() is None:
        return None
    return running_scores(job.evaluations(), job.config.steps, True, objective(job.config).tag)[-1]


def _scored(entrant: Finalist, jobs: list[Job]) -> Finalist:
    returns = [(job.result() or {}).get("eval_return") for job in jobs]
    scores = [_score(job) for job in jobs]
    if None in returns or None in scores:
        return entrant
    score, eval_return = interquartile_mean(np.array([scores, returns])).tolist()
    opponent = jobs[0].config.eval.opponent if jobs[0].final_games() else None
    return replace(entrant, score=score, eval_return=eval_return, opponent=opponent)


def _check_folder(folder: Path, identity: str) -> None:
    marker = folder / ".study"
    if marker.exists() and marker.read_bytes() != identity.encode():
        raise UsageError(
            f"{folder} holds a study with other settings, search space or storage. "
            "Give the same ones to go on, or choose another --run-dir."
        )


def _embedded_url(folder: Path) -> str:
    return URL.create("sqlite", database=str(folder.resolve() / "study.db")).render_as_string()


def _open_study(
    url: str, name: str, minimize: bool
) -> tuple[optuna.storages.BaseStorage, optuna.Study]:
    attempt = 1
    while True:
        # A busy SQLite file is waited for, and a dropped connection to a server is made again.
        options: dict[str, Any] = {"pool_pre_ping": True}
        options |= {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else {}
        try:
            storage = optuna.storages.RDBStorage(url, engine_kwargs=options)
            study = optuna.create_study(
                storage=storage,
                study_name=name,
                direction="minimize" if minimize else "maximize",
                load_if_exists=True,
            )
            return storage, study
        except (ArgumentError, ValueError):
            raise UsageError(
                "--storage is not a database URL. Give one such as sqlite:///study.db or "
                "postgresql://user@host/database."
            ) from None
        except ImportError as error:
            raise UsageError(
                f"--storage needs its database's driver: {error.__cause__ or error}. Install it."
            ) from None
        except (SQLAlchemyError, OptunaError, RuntimeError, AssertionError) as error:
            # Two processes that find an empty database both try to lay it out, and one fails.
            if attempt == _CONNECT_ATTEMPTS:
                raise UsageError(
                    f"Cannot open the study's storage: {_first_line(error)}. Check --storage."
                ) from None
            time.sleep(attempt)
            attempt += 1


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
