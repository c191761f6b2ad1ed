"""The training loop: runs the learner in short calls, and evaluates and saves between them.

Those fall due by step count and change no learning state, so a run learns the same weights
however often it evaluates, saves or is resumed. Every worker of a cluster runs this same loop;
only the chief has a run folder.
"""

import dataclasses
import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from rlapp.core.learner import Learner
from rlapp.errors import RlappError
from rlapp.runs.storage.checkpoints import Snapshot, weights_sha256
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training.callbacks import Callback, RunState, TrainResult
from rlapp.runs.training.evaluator import Evaluator
from rlapp.runs.training.logbook import Logbook
from rlapp.runs.training.replication import keep_workers_in_step, read_weights
from rlapp.runs.training.rollback import checkpoint_to_return_to, roll_back
from rlapp.runs.training.rules import ENDINGS, Timetable, TrainerState
from rlapp.runs.training.signals import StopRequestedError, StopSignals
from rlapp.runs.training.training_state import read_training

logger = logging.getLogger(__name__)

_CALL_SECONDS = 0.25  # Short enough for a lively progress bar and a prompt stop.


@dataclasses.dataclass
class Trainer:
    learner: Learner
    folder: RunFolder | None
    logbook: Logbook
    state: TrainerState
    run: RunState
    signals: StopSignals
    callbacks: Sequence[Callback]
    on_progress: Callable[[RunState], None]

    def __post_init__(self) -> None:
        self._config = self.learner.agent.config
        self._timetable = Timetable(self._config)
        self._evaluator = Evaluator(self.run, self.learner.group, self.signals)
        self._score: float | None = None  # Of the current weights, if they have been evaluated.
        self._diverged = False
        self._iterations_per_call = 1
        self._last_save = time.monotonic()
        self._clock_origin = self._last_save - self.state.seconds
        self._watches_each_update = self._config.stop.gradient_ratio > 0 or any(
            type(callback).on_update is not Callback.on_update for callback in self.callbacks
        )

    def train(self) -> TrainResult:
        if self.run.steps == 0:
            self._save()  # So that there is always a checkpoint to resume from or roll back to.
        try:
            # Python runs signal handlers only on the main thread, and not during a TensorFlow call.
            with ThreadPoolExecutor(1) as tensorflow_thread:
                while not (status := self._do_periodic_tasks()):
                    self._advance(tensorflow_thread)
        except StopRequestedError:
            status = "interrupted"
            self._note_steps(int(self.learner.env_steps))
            self._save()
        except tf.errors.OpError:
            raise  # The variables may be half updated.
        except Exception:
            self._note_steps(int(self.learner.env_steps))  # The broken call may have taken some.
            self._rescue()
            raise
        self.learner.group.broadcast(b"")  # No worker leaves before the chief has saved.
        digest = weights_sha256(read_weights(self.learner))
        result = self.state.result(self.run.run_dir, status, self.run.steps, digest)
        for callback in self.callbacks:
            callback.on_end(self.run, result)
        return result

    def _advance(self, tensorflow_thread: ThreadPoolExecutor) -> None:
        steps_left = self._timetable.next_due(self.run.steps) - self.run.steps
        count = math.ceil(steps_left / self.learner.steps_per_iteration)
        count = 1 if self._watches_each_update else min(count, self._iterations_per_call)
        started, before, self._score = time.monotonic(), self.run.steps, None
        try:
            stats = tensorflow_thread.submit(self.learner.advance, count).result()
        except tf.errors.OpError:
            if failure := self._env_failure():
                raise failure from None
            raise
        self._note_steps(stats.env_steps)
        seconds = time.monotonic() - started
        self._iterations_per_call = max(1, int(count * _CALL_SECONDS / max(seconds, 1e-4)))
        self.logbook.note_update(
            stats.scalars, self.run.steps - before, seconds, stats.phase_seconds
        )
        for warning in self.learner.agent.warnings(self.run.metrics):
            self.logbook.warn_once(warning)
        if self._config.stop.gradient_ratio:
            self.state.note_gradient_norm(self.run.metrics.get("gradient_norm/all", math.nan))
        for callback in self.callbacks:
            callback.on_update(self.run)
        self._diverged = self.learner.has_diverged()  # Last: a callback may change the policy.

    def _note_steps(self, steps: int) -> None:
        self.run.steps = self.run.policy.steps = steps

    def _env_failure(self) -> BaseException | None:
        failures = (replica.env.failure for replica in self.learner.replicas)
        return next(filter(None, failures), None)

    def _do_periodic_tasks(self) -> str | None:
        """Does all that is due at this step. Returns why the run ends, if it does."""
        if self.state.status:  # A finished cluster run was resumed.
            return self.state.status
        self.on_progress(self.run)
        diverged = self._diverged
        if diverged and not self._roll_back("diverged"):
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
        is_best = self._score is not None and self._score == self.state.best_score
        if status or is_best or diverged or rolled_back or save_is_due or is_due("saved"):
            keep_workers_in_step(self.learner)
            self._save()
        if interrupted and not status:
            raise StopRequestedError
        return status

    def _evaluate(self, ending: bool) -> None:
        state, steps = self.state, self.run.steps
        if self._timetable.is_due("filmed", state, steps, ending):
            self._evaluator.film()
            state.filmed = steps
        if self._timetable.is_due("evaluated", state, steps, ending):
            started = time.monotonic()
            report, score = self._evaluator.evaluate()
            state.evaluated, state.eval_return = steps, report.mean
            # A denser network must not be kept as the best of a run that asked for a sparse one.
            pruning = self._config.pruning
            if not pruning.sparsity or steps >= pruning.end * self._config.steps:
                self._score = score
                state.note_score(score)
            self.logbook.note_evaluation(
                report.scalars(), self.learner.histograms(), time.monotonic() - started
            )
            self.on_progress(self.run)
            for callback in self.callbacks:
                callback.on_evaluation(self.run, report)

    def _agree(self) -> tuple[str | None, bool, bool]:
        """Pools what each worker sees alone: an ending, a signal, and a save due by the clock."""
        stop, every = self._config.stop, self._config.checkpoint.every_seconds
        votes = [
            self.signals.number == signal.SIGINT,
            self.signals.number == signal.SIGTERM,
            self.run.stop_requested,
            0 < stop.seconds <= self._seconds(),
            0 < every <= time.monotonic() - self._last_save,
            self._iterations_per_call * self.learner.group.is_chief,
        ]
        totals = self.learner.group.sum_over_workers(np.array(votes, np.int64)).tolist()
        sigint, sigterm, by_callback, out_of_time, save_is_due, self._iterations_per_call = totals
        if sigint or sigterm:
            self.signals.number = signal.SIGINT if sigint else signal.SIGTERM
        ending = "callback" if by_callback else "time_limit" if out_of_time else None
        return ending, sigint + sigterm > 0, save_is_due > 0

    def _roll_back(self, cause: str) -> bool:
        """Goes back to the best checkpoint, if a rollback is left."""
        allowed = self._config.recovery.rollbacks
        if self.state.rollbacks >= allowed:
            return False
        target = checkpoint_to_return_to(self.folder) if self.folder else None
        roll_back(self.learner, target)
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

    def _save(self) -> None:
        self.state.saved, self.state.seconds = self.run.steps, self._seconds()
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
                    read_training(self.learner),
                )
            )
            for callback in self.callbacks if self.run.steps else ():
                callback.on_checkpoint(self.run, path)
        self._last_save = time.monotonic()

    def _rescue(self) -> None:
        """Saves what was learned before a fault in the user's environment or callback."""
        if not self.folder or self.state.saved == self.run.steps:
            return
        if len(self.learner.replicas) > 1 and self._env_failure():
            return  # The other replicas are a rollout ahead, so the state is not of one moment.
        self.callbacks = ()
        try:
            self._save()
            logger.info("Saved the run at step %s, before the fault.", f"{self.run.steps:,}")
        except RlappError as error:
            logger.warning("%s", error)

    def _seconds(self) -> float:
        return time.monotonic() - self._clock_origin
