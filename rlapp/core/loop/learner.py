"""The training iteration (collect, normalise, make targets, update) as one graph."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.agent import Agent, Targets
from rlapp.core.compilation import traced
from rlapp.core.environment import Environment
from rlapp.core.loop.clock import timestamp
from rlapp.core.loop.collector import Rollout
from rlapp.core.loop.replica import Minibatches, Replica
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.metrics.value_fit import with_explained_variance
from rlapp.core.records import Nest
from rlapp.core.tensorflow_private import without_graph_optimizer
from rlapp.spaces.images import convolved_images
from rlapp.system.home_thread import HomeThread

PHASES = ("collect", "targets", "update")
_EPISODE_TAGS = ("rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/success_rate")


class IterationStats(NamedTuple):
    """Where some iterations have led."""

    env_steps: int
    phase_seconds: np.ndarray  # Spent in each of `PHASES`.
    # Of these iterations' rollouts, the latest episodes of all replicas, and the latest update.
    scalars: dict[str, float]
    diverged: bool


class Learner:
    def __init__(
        self, make_agent: Callable[[], Agent], envs: Sequence[Environment], group: ReplicaGroup
    ) -> None:
        """`envs` holds one batch of environments for each of the group's local devices."""
        self.group = group
        self.replicas = [
            Replica(make_agent, env, group.first_index + index, device)
            for index, (env, device) in enumerate(zip(envs, group.devices, strict=True))
        ]
        self.agent = self.replicas[0].agent
        self.engine = self.replicas[0].engine
        self._config = config = self.agent.config
        self.steps_per_iteration = self.agent.settings.rollout_steps * config.num_envs * group.size

        # One replica runs each phase in one XLA call. Several must leave XLA to all-reduce.
        xla, alone = self.replicas[0].learns_in_xla, group.size == 1
        self._convolves_in_graph = not xla and convolved_images(self.agent.description, config)
        self._normalize = (
            traced(self._update_normalizers, xla) if alone else self._update_normalizers
        )
        self._prepare = traced(self._make_targets, xla) if alone else self._make_targets
        self.update = traced(self._update, xla and alone)
        self._gradients = Replica.gradients if alone else traced(Replica.gradients, xla)
        self._apply = Replica.apply if alone else traced(Replica.apply, xla)
        with tf.device(group.devices[0]):
            self.iteration = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.env_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._learning_starts = self.agent.settings.steps_before_learning()
            self._learns_from = tf.Variable(self._learning_starts, dtype=tf.int64, trainable=False)
            self._trace()
        self._check_divergence = traced(self._has_diverged, xla=False)
        self._histograms = traced(self._first_replicas_histograms, xla=False)

    def advance(self, iterations: int) -> IterationStats:
        """Runs `iterations` in one call, which every worker must make."""
        options = nullcontext if self._convolves_in_graph else without_graph_optimizer

        def iterate() -> list[tf.Tensor]:
            with tf.device(self.group.devices[0]), options():
                return self._run(iterations)

        for replica in self.replicas:
            if (restarted := replica.env.take_back()).any():
                with tf.device(replica.device):
                    replica.forget_episodes(tf.constant(restarted))
        # Only host calls need this thread free, and a call from a new one costs a millisecond.
        is_compiled = all(replica.env.compiled for replica in self.replicas)
        outputs = iterate() if is_compiled else HomeThread.current().run_elsewhere(iterate)
        seconds, rollouts, metrics, counters = (output.numpy() for output in outputs)
        env_steps, diverged, *step_counts = counters.tolist()
        scalars = self._rollout_scalars(rollouts)
        scalars |= with_explained_variance(self.replicas[0].averages.means(metrics.tolist()))
        scalars |= zip(self._count_tags, step_counts, strict=True)
        return IterationStats(env_steps, seconds, scalars, bool(diverged))

    def wait_for_buffers(self) -> None:
        """After a restore: puts off learning until every replica's buffer has its share again."""
        group, written = self.group, np.zeros(self.group.size, np.int64)
        everything = self.env_steps.numpy() // (self._config.num_envs * group.size)
        for replica in self.replicas:
            written[replica.index] = (
                replica.buffer.steps_written.numpy() if replica.saves_buffer else everything
            )
        collected = group.sum_over_workers(written).min() * self._config.num_envs * group.size
        self._learns_from.assign(self.env_steps + max(self._learning_starts - int(collected), 0))

    def has_diverged(self) -> bool:
        """For weights that may have been changed since `advance` reported on them."""
        with tf.device(self.group.devices[0]), without_graph_optimizer():
            return bool(self._check_divergence())

    def minibatches(
        self, iteration: tf.Tensor, progress: tf.Tensor, env_steps: tf.Tensor
    ) -> list[Minibatches]:
        """What each local replica learns from in this iteration."""
        steps = self._each(Replica.ask_environment, self._each(Replica.read, shared=(iteration,)))
        targets = self._prepare(steps, progress, env_steps)
        return self._each(Replica.make_minibatches, targets, shared=(iteration,))

    def histograms(self) -> dict[str, np.ndarray]:
        if not self._config.log.histograms and type(self.agent).histograms is Agent.histograms:
            return {}
        return {name: values.numpy() for name, values in self._histograms().items()}

    def shared_state(self, replica: Replica) -> Nest:
        """Beside the weights, the variables that are the same on all replicas."""
        counters = {"iteration": self.iteration, "env_steps": self.env_steps}
        return {"counters": counters, "engine": replica.engine.state()}

    def _rollout_scalars(self, local: np.ndarray) -> dict[str, float]:
        """From a row for each local replica: its `recent_sums`, and then its totals."""
        rows = np.zeros([self.group.size, local.shape[1]])  # Extremes cannot be added up.
        rows[[replica.index for replica in self.replicas]] = local
        recent, totals = np.hsplit(self.group.sum_over_workers(rows), [2 * len(_EPISODE_TAGS)])
        means = zip(_EPISODE_TAGS, *recent.sum(axis=0).reshape(2, -1).tolist(), strict=True)
        scalars = {tag: total / count for tag, total, count in means if count}
        # A search of the real rules plays well before any training, so it is no measure of chance.
        with_untrained = not self.agent.settings.needs_rules
        return scalars | self.replicas[0].collector.totals.scalars(totals, with_untrained)

    def _trace(self) -> None:
        count = tf.TensorSpec([], tf.int64)
        self.iterate = traced(self._iterate, xla=False).get_concrete_function(count)

    def _run(self, iterations: int) -> Nest:
        """The seconds in each phase, and then the `_report`."""
        return self.iterate(tf.constant(iterations, tf.int64))

    def _moment(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The iteration, and the share of the run that is done."""
        progress = tf.cast(tf.minimum(self.env_steps / self._config.steps, 1.0), tf.float32)
        return tf.identity(self.iteration), progress

    def _iterate(self, count: tf.Tensor) -> list[tf.Tensor]:
        _, seconds = tf.while_loop(
            lambda done, _: done < count,
            lambda done, seconds: (done + 1, seconds + self._iteration()),
            (tf.zeros_like(count), tf.zeros([len(PHASES)], tf.float64)),
            parallel_iterations=1,
        )
        return [seconds, *self._report()]

    def _report(self) -> list[tf.Tensor]:
        """All that `advance` reports: each separate read from Python would cost more."""
        rollouts = self._each(Replica.take_rollout_sums)
        step_counts = self.engine.step_counts()
        self._count_tags = list(step_counts)
        diverged = tf.cast(self._has_diverged(), tf.int64)
        counters = tf.stack([self.env_steps, diverged, *step_counts.values()])
        return [tf.stack(rollouts), self.replicas[0].averages.latest(), counters]

    def _iteration(self) -> tf.Tensor:
        moment = self._moment()
        started = _time_when_ready(moment)
        iteration, progress = _usable_after(started, moment)
        collected, rollouts = self._clock(self._collect(iteration, progress))
        # No variable moves until every rollout is whole, so a failed one leaves no trace.
        with tf.control_dependencies([collected]):
            env_steps = self._store(rollouts)

        def learn() -> tf.Tensor:
            prepared, minibatches = self._clock(self.minibatches(iteration, progress, env_steps))
            updated = _time_when_ready(self.update(minibatches, iteration, progress))
            return tf.stack([prepared, updated])

        if self._learning_starts:
            warm = env_steps >= self._learns_from
            later = tf.cond(warm, learn, lambda: tf.stack([collected, collected]))
        else:
            later = learn()
        return tf.stack([collected - started, later[0] - collected, later[1] - later[0]])

    def _collect(self, iteration: tf.Tensor, progress: tf.Tensor) -> list[Rollout]:
        untrained_rollouts = max(1, -(-self._learning_starts // self.steps_per_iteration))
        untrained_steps = (untrained_rollouts - iteration) * self.agent.settings.rollout_steps
        shared = (iteration, progress, tf.cast(untrained_steps, tf.float32))
        return self._each(Replica.collect, shared=shared)

    def _store(self, rollouts: list[Rollout]) -> tf.Tensor:
        """Returns the steps that the run has then taken."""
        self._normalize(self._each(Replica.store, rollouts))
        self.iteration.assign_add(1)
        return tf.identity(self.env_steps.assign_add(self.steps_per_iteration))

    def _update_normalizers(self, rollouts: list[Nest]) -> None:
        self._each(Replica.update_statistics, self.group.sum(self._each(Replica.measure, rollouts)))

    def _make_targets(
        self, steps: list[Nest], progress: tf.Tensor, env_steps: tf.Tensor
    ) -> list[Targets]:
        targets = self._each(Replica.prepare, steps, shared=(progress, env_steps))
        if not self.agent.standardize_advantages:
            return targets
        sums = self.group.sum(self._each(Replica.measure_advantages, targets))
        return self._each(Replica.standardize_advantages, targets, sums)

    def _update(
        self, minibatches: list[Minibatches], iteration: tf.Tensor, progress: tf.Tensor
    ) -> tf.Tensor:
        self._minibatches_per_update = count = minibatches[0].order.shape[0]

        def run_stage(stage: int, step: tf.Tensor, goes_on: tf.Tensor) -> tf.Tensor:
            sums = self._each(self._gradients, minibatches, shared=(stage, step, progress))
            return self._each(self._apply, self.group.sum(sums), shared=(stage, goes_on))[0]

        def gradient_step(step: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            goes_on = tf.constant(True)
            for index, runner in enumerate(self.engine.stages):
                run = partial(run_stage, index, step, goes_on)
                if runner.stage.period == 1:
                    goes_on = run()
                else:  # Counted over the whole run, as an update may be shorter than a period.
                    number = iteration * count + tf.cast(step, tf.int64) + 1
                    due = number % runner.stage.period == 0
                    goes_on = tf.cond(due, run, partial(tf.identity, goes_on))
            return step + 1, goes_on

        steps_done, _ = tf.while_loop(
            lambda step, goes_on: goes_on & (step < count),
            gradient_step,
            (0, True),
            parallel_iterations=1,
        )
        self._each(Replica.end_update)
        return steps_done

    def _has_diverged(self) -> tf.Tensor:
        weights = tf.nest.flatten(self.agent.variables)
        finite = [tf.reduce_all(tf.math.is_finite(w)) for w in weights if w.dtype.is_floating]
        is_over = self.env_steps >= self._config.steps
        stuck = [x.is_stuck(self._minibatches_per_update, is_over) for x in self.engine.stages]
        return tf.reduce_any(stuck) | ~tf.reduce_all(finite)

    def _first_replicas_histograms(self) -> Nest:
        with tf.device(self.group.devices[0]):
            return self.replicas[0].histograms(*self._moment())

    def _clock(self, per_replica: list[Nest]) -> tuple[tf.Tensor, list[Nest]]:
        """The time at which all are ready, and each again, on its own device and only from then."""
        now = _time_when_ready(per_replica)
        return now, self._each(lambda _, nest: _usable_after(now, nest), per_replica)

    def _each(
        self, step: Callable[..., Any], *per_replica: list[Any], shared: tuple[Any, ...] = ()
    ) -> list[Any]:
        """Traces `step` for each local replica, on its device. The graph runs them side by side."""
        results = []
        for replica, *own in zip(self.replicas, *per_replica, strict=True):
            with tf.device(replica.device):
                results.append(step(replica, *own, *shared))
        return results


def _time_when_ready(nest: Nest) -> tf.Tensor:
    with tf.control_dependencies(tf.nest.flatten(nest)):
        return timestamp()


def _usable_after(moment: tf.Tensor, nest: Nest) -> Nest:
    with tf.control_dependencies([moment]):
        return tf.nest.map_structure(tf.identity, nest)
