"""Runs an Optuna study's trials, beside any other processes that share the study."""

import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import FileLock, Timeout
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from rlapp.configs.loader import with_overrides
from rlapp.errors import UsageError
from rlapp.runs.storage import files
from rlapp.runs.studies.hparams import HParamsTable
from rlapp.runs.studies.jobs import EVAL_RETURN, Job, missing_score, objective
from rlapp.runs.studies.names import describe
from rlapp.runs.studies.own_files import file_lock
from rlapp.runs.studies.pool import DIVERGED, OnProgress, Pool, on_one_core, report_failure
from rlapp.runs.studies.search_space import settings_of, suggest
from rlapp.runs.studies.tune_folder import TRIALS_LOCK, OpenStudy

logger = logging.getLogger(__name__)

FIRST_TRIAL_SEED = 1000  # Above the config's seed, so that the seeds of the last check are fresh.
_STAGES = 10
_HEARTBEAT_SECONDS = 20
_SILENT_SECONDS = 300


def running_scores(
    evaluations: Sequence[Mapping[str, Any]], steps: int, ended: bool, tag: str = EVAL_RETURN
) -> list[float]:
    """A run's score after each tenth of its steps: the mean of `tag` so far, tenth k weighing k.

    Late values count most, and of two runs that end alike the faster wins. A run that a stopping
    rule ended keeps its last value.
    """
    returns, evaluations = [], [row for row in evaluations if tag in row]
    for stage in range(1, _STAGES + 1):
        due = [row for row in evaluations if row["step"] >= stage * (steps // _STAGES)]
        if due or (ended and evaluations):
            returns.append((due[0] if due else evaluations[-1])[tag])
    weights = np.arange(1, len(returns) + 1)
    return (np.cumsum(weights * returns) / np.cumsum(weights)).tolist()


def scores_of(job: Job, ended: bool) -> list[float]:
    """Under constraints only the last counts, as early returns are of a policy that breaks them."""
    rows, tag = job.evaluations(), objective(job.config).tag
    if job.config.constraints:
        return [row[tag] for row in rows[-1:] if ended and tag in row]
    return running_scores(rows, job.config.steps, ended, tag)


def excess_of(trial: FrozenTrial) -> float:
    return trial.constraints.get("excess", 0.0)


def set_aside_if_unscored(job: Job) -> None:
    """A score needs all the evaluations, and a release logged no median or least return."""
    tag = objective(job.config).tag
    if tag.endswith("_return") and any(tag not in row for row in job.evaluations()):
        job.set_aside(f"it has not logged {job.config.eval.metric}")


@dataclass
class _Claim:
    """A trial that this process runs. Its lock tells the others in this folder so."""

    trial: optuna.Trial
    lock: FileLock
    reported: int = 0
    pruned: bool = False
    heartbeat: float = 0.0


class TrialRunner:
    def __init__(self, opened: OpenStudy, table: HParamsTable) -> None:
        self._storage = opened.storage
        self._study = opened.study
        self._code = opened.code
        self._config = opened.search.config
        self._space = opened.search.space
        self._folder = opened.folder
        self._table = table
        self._claims: dict[Job, _Claim] = {}
        self.last_failure: str | None = None
        self._study.pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=3)

    def run(self, total: int, size: int, on_progress: OnProgress) -> None:
        """Returns once the study holds `total` trials, and none of them is still running."""
        try:
            with Pool(size, self._code) as pool:
                while True:
                    while pool.has_room and (job := self._next_job(total)):
                        set_aside_if_unscored(job)
                        if job.result():
                            self._code.admit(job.folder)
                            self._finish(job)
                        else:
                            pool.start(job)
                    states = [trial.state for trial in self._study.get_trials(deepcopy=False)]
                    finished = sum(state.is_finished() for state in states)
                    failed = states.count(TrialState.FAIL)
                    on_progress(pool.progress("Trials", max(total, len(states)), finished, failed))
                    if finished >= total and TrialState.RUNNING not in states and not pool.running:
                        return
                    for job in pool.reap():
                        self._finish(job)
                    for job in pool.running:
                        if self._should_prune(job):
                            pool.stop(job)
        finally:
            for claim in self._claims.values():
                claim.lock.release()

    def _next_job(self, total: int) -> Job | None:
        with file_lock(self._folder / TRIALS_LOCK):
            while claim := self._adopt() or self._ask(total):
                number = claim.trial.number
                try:
                    config = with_overrides(self._config, self._settings(claim.trial))
                except UsageError as error:
                    logger.warning(f"Trial {number} failed: {error}")
                    settings = settings_of(claim.trial.params, self._space)
                    self._table.add_refused(self._trial_folder(number), self._config, settings)
                    self._tell(claim, TrialState.FAIL)
                    continue
                seed = {"seed": config.seed + FIRST_TRIAL_SEED + number}
                job = Job(on_one_core(with_overrides(config, seed)), self._trial_folder(number))
                self._claims[job] = claim
                job.check_folder()
                return job
        return None

    def _adopt(self) -> _Claim | None:
        """Takes over a trial that a stopped process left in this folder."""
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        for frozen in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if not self._trial_folder(frozen.number).exists():
                self._fail_if_silent(frozen)
            elif lock := self._try_lock(frozen.number):
                key = self._storage.get_trial_id_from_study_id_trial_number(study_id, frozen.number)
                if self._storage.get_trial(key).state == TrialState.RUNNING:
                    logger.info(f"Resuming trial {frozen.number}.")
                    reported = len(frozen.intermediate_values)
                    return _Claim(optuna.Trial(self._study, key), lock, reported)
                lock.release()
        return None

    def _ask(self, total: int) -> _Claim | None:
        trials = self._study.get_trials(deepcopy=False)
        if sum(trial.state != TrialState.WAITING for trial in trials) >= total:
            return None
        self._code.require_unchanged()
        trial = self._study.ask()
        with files.writing_in(self._folder):
            self._trial_folder(trial.number).mkdir(parents=True, exist_ok=True)
        lock = self._try_lock(trial.number)
        return _Claim(trial, lock) if lock else None

    def _settings(self, trial: optuna.Trial) -> dict[str, Any]:
        # Seeded by the trial, so that processes which share the study draw different settings.
        seed = int(np.random.SeedSequence([self._config.seed, trial.number]).generate_state(1)[0])
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            self._study.sampler = optuna.samplers.TPESampler(
                seed=seed,
                n_startup_trials=8,
                constant_liar=True,
            )
        suggest(trial, self._space)
        return settings_of(trial.params, self._space)

    def _should_prune(self, job: Job) -> bool:
        claim = self._claims[job]
        with suppress(UpdateFinishedTrialError):
            if time.time() - claim.heartbeat > _HEARTBEAT_SECONDS:
                claim.heartbeat = time.time()
                claim.trial.set_user_attr("heartbeat", claim.heartbeat)
            scores = scores_of(job, ended=False)
            if not claim.pruned and claim.reported < len(scores) < _STAGES:
                self._code.admit(job.folder)
                self._report(claim, scores)
                claim.pruned = claim.trial.should_prune()
        return claim.pruned

    def _report(self, claim: _Claim, scores: list[float]) -> None:
        for stage in range(claim.reported, len(scores)):
            claim.trial.report(scores[stage], stage + 1)
        claim.reported = len(scores)

    def _finish(self, job: Job) -> None:
        claim = self._claims.pop(job)
        scores = scores_of(job, ended=True)
        settings = " ".join(describe(settings_of(claim.trial.params, self._space)))
        if job.result() and scores:
            with suppress(UpdateFinishedTrialError):
                if self._config.constraints:
                    claim.trial.set_constraint("excess", job.final_excess())
                self._report(claim, scores)
            logger.info(f"Trial {claim.trial.number} scored {scores[-1]:.4g}: {settings}")
            self._table.add_run(job, scores[-1])
            self._tell(claim, TrialState.COMPLETE, scores[-1])
        elif claim.pruned or job.error == DIVERGED:  # The sampler learns nothing from a failure.
            logger.info(f"Trial {claim.trial.number} was pruned: {settings}")
            self._table.add_run(job, None, pruned=True)
            self._tell(claim, TrialState.PRUNED)
        else:
            job.error = self.last_failure = missing_score(job)
            report_failure(job)
            self._table.add_run(job, None)
            self._tell(claim, TrialState.FAIL)

    def _tell(self, claim: _Claim, state: TrialState, score: float | None = None) -> None:
        # Another machine gives up on a trial of ours if this one sleeps for long.
        with suppress(UpdateFinishedTrialError):
            self._study.tell(claim.trial, score, state, skip_if_finished=True)
        claim.lock.release()

    def _fail_if_silent(self, trial: FrozenTrial) -> None:
        """Gives up on another folder's trial whose process has died."""
        started = trial.datetime_start.timestamp() if trial.datetime_start else 0.0
        if time.time() - trial.user_attrs.get("heartbeat", started) > _SILENT_SECONDS:
            logger.warning(f"Trial {trial.number} failed: its process has gone silent.")
            with suppress(UpdateFinishedTrialError):
                self._study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)

    def _trial_folder(self, number: int) -> Path:
        return self._folder / "trials" / f"trial-{number:03}"

    def _try_lock(self, number: int) -> FileLock | None:
        lock = file_lock(self._folder / "trials" / f".{number}.lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock
