"""The trainer: runs the iterations in short stretches, and evaluates and saves between them.

Those fall due by step count and change no learning state, so a run learns the same weights
however often it evaluates, saves or is resumed. Every worker of a cluster runs this same loop;
only the chief has a run folder.
"""

import dataclasses
import itertools
import logging
import math
import time
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from rlapp.core.env_call import CallError
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.core.metrics.rollout_tags import ENV_CHANGES
from rlapp.envs.vector.restarts import Restarts
from rlapp.errors import EnvError, RlappError
from rlapp.runs.distributed.replication import keep_workers_in_step, read_weights
from rlapp.runs.storage.checkpoints import Snapshot, weights_sha256
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training.callbacks import Callback, RunState, TrainResult
from rlapp.runs.training.evaluator import Evaluator
from rlapp.runs.training.logbook import Logbook
from rlapp.runs.training.rollback import checkpoint_to_return_to, roll_back
from rlapp.runs.training.rules import (
    ENDINGS,
    Timetable,
    TrainerState,
    evaluates_compiled,
    may_be_best,
)
from rlapp.runs.training.signals import STOP_SIGNALS, StopRequestedError, StopSignals
from rlapp.runs.training.training_state import read_training
from rlapp.system.paths import quoted

logger = logging.getLogger(__name__)

_CALL_SECONDS = 0.25  # Short enough for a lively progress bar and a prompt stop.


@dataclasses.dataclass
class Trainer:
    loop: TrainingLoop
    folder: RunFolder | None
    logbook: Logbook
    evaluator: Evaluator
    restarts: Restarts
    state: TrainerState
    run: RunState
    signals: StopSignals
    callbacks: Sequence[Callback]
    on_progress: Callable[[RunState], None]

    def __post_init__(self) -> None:
        self.learner = self.loop.learner
        self._config = self.learner.agent.config
        self._timetable = Timetable(self._config)
        self._earlier = dataclasses.replace(self.state)
        self._score: float | None = None  # Of the current weights, if they have been evaluated.
        self._diverged = False
        self._iterations_per_call = 1
        self._last_save = time.monotonic()
        self._clock_origin = self._last_save - self.state.seconds
        self._may_die_evaluating = not evaluates_compiled(self._config, self.loop.is_compiled)
        self._is_called_back = any(
            type(callback).on_update is not Callback.on_update for callback in self.callbacks
        )
        self._watches_each_update = self._is_called_back or self._config.stop.gradient_ratio > 0

    def train(self) -> TrainResult:
        self.run.metrics |= self.state.baseline
        if self.run.steps == 0:
            self._save()  # So that there is always a checkpoint to resume from or roll back to.
        try:
            for callback in self.callbacks:
                callback.on_start(self.run)
            while not (status := self._do_periodic_tasks()):
                self._advance()
        except StopRequestedError:
            status = "interrupted"
            self._note_steps(int(self.learner.env_steps))
            self._save()
        except tf.errors.OpError:
            raise  # The variables may be half updated.
        except Exception as error:
            self._note_steps(int(self.learner.env_steps))  # The broken call may have taken some.
            self._rescue(error)
            raise
        self.learner.group.broadcast(b"")  # No worker leaves before the chief has saved.
        digest = weights_sha256(read_weights(self.learner))
        result = self.state.result(self.run.run_dir, status, self.run.steps, digest)
        for callback in self.callbacks:
            callback.on_end(self.run, result)
        if status not in ("interrupted", "diverged"):
            self.run.policy.fill_cache()
            self.evaluator.require_metric(self.state)
        if self.folder and (best := self.folder.best()) and best.stochastic:
            logger.info(
                "The best policy does clearly better by sampling its actions, so it samples."
            )
        return result

    def _advance(self) -> None:
        steps_left = self._timetable.next_due(self.run.steps) - self.run.steps
        count = math.ceil(steps_left / self.learner.steps_per_iteration)
        count = 1 if self._watches_each_update else min(count, self._iterations_per_call)
        started, before, self._score = time.monotonic(), self.run.steps, None
        stats = self.loop.advance(count)
        self._note_steps(stats.env_steps)
        seconds = time.monotonic() - started
        self._iterations_per_call = max(1, int(count * _CALL_SECONDS / max(seconds, 1e-4)))
        info = [collector.take_info() for collector in self.loop.collectors]
        scalars = stats.scalars | self._env_counts()
        self.logbook.note_update(
            scalars, self.run.steps - before, seconds, stats.phase_seconds, info
        )
        for warning in self.learner.agent.warnings(self.run.metrics):
            self.logbook.warn_once(warning)
        if self._config.stop.gradient_ratio:
            self.state.note_gradient_norm(self.run.metrics.get("gradient_norm/all", math.nan))
        for callback in self.callbacks:
            callback.on_update(self.run)
        # A callback may have changed the policy.
        self._diverged = self.learner.has_diverged() if self._is_called_back else stats.diverged

    def _note_steps(self, steps: int) -> None:
        self.run.steps = self.run.policy.steps = steps

    def _note_env_counts(self) -> None:
        """Over all resumes."""
        self.state.env_restarts = self._earlier.env_restarts + self.restarts.count
        self.state.env_changes = self._earlier.env_changes + self._env_changes()

    def _env_counts(self) -> dict[str, float]:
        self._note_env_counts()
        state = self.state
        counts: dict[str, float] = {ENV_CHANGES: state.env_changes} if state.env_changes else {}
        if state.env_restarts or self.restarts.allowed:
            counts["env/restarts"] = state.env_restarts
        return counts

    def _follow_folder(self) -> None:
        if self.folder:
            self.run.run_dir = self.folder.follow()

    def _do_periodic_tasks(self) -> str | None:
        """Does all that is due at this step. Returns why the run ends, if it does."""
        if self.state.status:  # A finished cluster run was resumed.
            return self.state.status
        self._follow_folder()
        self.on_progress(self.run)
        diverged = self._diverged
        if diverged and not self._roll_back("diverged"):
            self.run.log("train/diverged", 1)  # No checkpoint will say so.
            self.logbook.write_row(self._seconds())
            return "diverged"
        status = "completed" if self.run.steps >= self._config.steps else None
        self._evaluate(ending=status is not None)
        status = status or self.state.rule_met(self._config, self._score is not None)
        rolled_back = status == "patience" and self._roll_back(status)
        requested, interrupted, save_is_due = self._agree()
        status = (None if rolled_back else status) or requested
        if status:
            self._evaluate(ending=True)
            self.state.status = status

        def is_due(task: str) -> bool:
            return self._timetable.is_due(task, self.state, self.run.steps, bool(status))

        if self.state.logged < self.run.steps and (is_due("logged") or self.run.logged):
            self.logbook.write_row(self._seconds())
            self.state.logged = self.run.steps
        best = (self.state.best_score, self.state.best_excess)
        is_best = self._score is not None and (self._score, self.state.excess) == best
        if status or is_best or diverged or rolled_back or save_is_due or is_due("saved"):
            keep_workers_in_step(self.learner)
            self._save()
        if interrupted and not status:
            raise StopRequestedError
        return status

    def _evaluate(self, ending: bool) -> None:
        state, steps = self.state, self.run.steps
        films, scores = (
            self._timetable.is_due(x, state, steps, ending) for x in ("filmed", "evaluated")
        )
        if (films or scores) and self._may_die_evaluating and state.saved < steps:
            self._save(for_safety=True)
        if scores:
            started = time.monotonic()
            report, (score, _, standings) = self.evaluator.evaluate(state, self.folder, ending)
            state.evaluated = steps
            if score is not None and may_be_best(self._config, steps):
                self._score = score
                state.note_score(score, self._config.eval.minimize)
            self.logbook.note_evaluation(
                report.scalars() | standings | state.baseline | self._env_counts(),
                self.learner.histograms(),
                time.monotonic() - started,
            )
            self.on_progress(self.run)
            for callback in self.callbacks:
                callback.on_evaluation(self.run, report)
        if films:
            self.evaluator.film()
            state.filmed = steps

    def _agree(self) -> tuple[str | None, bool, bool]:
        """Pools what each worker sees alone: an ending, a signal, and a save due by the clock."""
        stop, every = self._config.stop, self._config.checkpoint.every_seconds
        votes = [
            self.run.stop_requested,
            0 < stop.seconds <= self._seconds(),
            0 < every <= time.monotonic() - self._last_save,
            self._iterations_per_call * self.learner.group.is_chief,
            *(self.signals.number == number for number in STOP_SIGNALS),
        ]
        totals = self.learner.group.sum_over_workers(np.array(votes, np.int64)).tolist()
        by_callback, out_of_time, save_is_due, self._iterations_per_call, *signalled = totals
        if any(signalled):
            self.signals.number = next(itertools.compress(STOP_SIGNALS, signalled))
        ending = "callback" if by_callback else "time_limit" if out_of_time else None
        return ending, any(signalled), save_is_due > 0

    def _roll_back(self, cause: str) -> bool:
        """Goes back to the best checkpoint, if a rollback is left."""
        allowed = self._config.recovery.rollbacks
        if self.state.rollbacks >= allowed:
            return False
        target = checkpoint_to_return_to(self.folder) if self.folder else None
        roll_back(self.loop, target)
        self.state.rollbacks += 1
        self.state.stale_evaluations = 0
        self._score = None
        self.run.log("train/rollbacks", self.state.rollbacks)
        logger.warning(
            "At step %s, %s. Rolled back to %s with the learning rate times %g (%d of %d).",
            *(f"{self.run.steps:,}", ENDINGS[cause], target.path.name if target else "the best"),
            *(float(self.learner.engine.rate_scale), self.state.rollbacks, allowed),
        )
        return True

    def _save(self, for_safety: bool = False) -> None:
        """One made `for_safety` is unannounced, and does not stand in for one that is due."""
        self._follow_folder()
        self.state.saved = self.state.saved if for_safety else self.run.steps
        self.state.seconds = self._seconds()
        self._note_env_counts()
        self.state.update = {k: v for k, v in self.logbook.update.items() if math.isfinite(v)}
        if self.folder:
            self.logbook.sync()
            path = self.folder.save(
                Snapshot(
                    self._config,
                    self.learner.agent.description,
                    self.run.steps,
                    self._score,
                    dataclasses.asdict(self.state),
                    read_weights(self.learner),
                    read_training(self.loop),
                    self.state.stochastic,
                    self.state.excess if self._score is not None else 0.0,
                )
            )
            changes = self._env_changes()
            for callback in self.callbacks if self.run.steps and not for_safety else ():
                callback.on_checkpoint(self.run, path)
            if self._env_changes() > changes:  # A resume would not make them again.
                self._save(for_safety=True)
        self._last_save = time.monotonic()

    def _env_changes(self) -> int:
        return max(env.changes_made for env in self.loop.envs) if self.loop.envs else 0

    def _rescue(self, cause: Exception) -> None:
        """Saves what was learned before a fault, and which episode is to be dropped."""
        episode_failed = isinstance(cause, EnvError) and not isinstance(cause, CallError)
        if not self.folder or (self.state.saved == self.run.steps and not episode_failed):
            return
        self.callbacks = ()
        try:
            self._save()
            logger.info("Saved the run at step %s, before the fault.", f"{self.run.steps:,}")
            if episode_failed:
                logger.info(
                    "`rlapp train --resume %s` goes on without the episode that failed. Add "
                    "`--set recovery.env_restarts=N` to go on after N more faults.",
                    quoted(self.run.run_dir),
                )
        except RlappError as error:
            logger.warning("%s", error)

    def _seconds(self) -> float:
        return time.monotonic() - self._clock_origin
