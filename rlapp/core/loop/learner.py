"""Learns from rollouts: stores them, makes targets and updates. It steps no environment."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.agent import Agent, Targets
from rlapp.core.compilation import traced
from rlapp.core.environment import Ask
from rlapp.core.loop.clock import time_when_ready, usable_after
from rlapp.core.loop.replica import Minibatches, Replica
from rlapp.core.loop.replica_group import ReplicaGroup, on_each
from rlapp.core.metrics.value_fit import with_explained_variance
from rlapp.core.records import Nest, Rollout, Transition
from rlapp.core.tensorflow_private import without_graph_optimizer
from rlapp.spaces.images import convolved_images


class Learner:
    def __init__(
        self,
        agents: Sequence[Agent],
        step_specs: Sequence[Transition],
        group: ReplicaGroup,
        asks: Sequence[Ask] = (),
    ) -> None:
        """Each has an entry for each of the group's local devices. `asks` is optional."""
        self.group = group
        self.replicas = [
            Replica(agents[n], step_specs[n], group.first_index + n, x, asks[n] if asks else None)
            for n, x in enumerate(group.devices)
        ]
        self.agent = self.replicas[0].agent
        self.engine = self.replicas[0].engine
        self._config = config = self.agent.config
        self.steps_per_iteration = self.agent.settings.rollout_steps * config.num_envs * group.size

        # One replica runs each phase in one XLA call. Several must leave XLA to all-reduce.
        xla, alone = self.replicas[0].learns_in_xla, group.size == 1
        self.convolves_in_graph = not xla and convolved_images(self.agent.description, config)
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
            self.learning_starts = self.agent.settings.steps_before_learning()
            self._learns_from = tf.Variable(self.learning_starts, dtype=tf.int64, trainable=False)
        self._check_divergence = traced(self._has_diverged, xla=False)
        self._histograms = traced(self._first_replicas_histograms, xla=False)

    def moment(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The iteration, and the share of the run that is done."""
        progress = tf.cast(tf.minimum(self.env_steps / self._config.steps, 1.0), tf.float32)
        return tf.identity(self.iteration), progress

    def learn(
        self, rollouts: list[Rollout], iteration: tf.Tensor, progress: tf.Tensor, now: tf.Tensor
    ) -> tf.Tensor:
        """One iteration. Returns the seconds from `now` to the targets, and of the update."""
        env_steps = self.store(rollouts)

        def learn() -> tf.Tensor:
            prepared, minibatches = self.clock(self.minibatches(iteration, progress, env_steps))
            updated = time_when_ready(self.update(minibatches, iteration, progress))
            return tf.stack([prepared - now, updated - prepared])

        if self.learning_starts:
            return tf.cond(env_steps >= self._learns_from, learn, lambda: tf.zeros([2], tf.float64))
        return learn()

    def store(self, rollouts: list[Rollout]) -> tf.Tensor:
        """Returns the steps that the run has then taken."""
        self._normalize(self._each(Replica.store, rollouts, shared=self.moment()[1:]))
        self.iteration.assign_add(1)
        return tf.identity(self.env_steps.assign_add(self.steps_per_iteration))

    def report(self) -> list[tf.Tensor]:
        """For `read_report`."""
        step_counts = self.engine.step_counts()
        self._count_tags = list(step_counts)
        diverged = tf.cast(self._has_diverged(), tf.int64)
        counters = tf.stack([self.env_steps, diverged, *step_counts.values()])
        return [self.replicas[0].averages.latest(), counters]

    def read_report(
        self, metrics: tf.Tensor, counters: tf.Tensor
    ) -> tuple[int, bool, dict[str, float]]:
        """The run's steps, whether it has diverged, and the latest update's values."""
        env_steps, diverged, *step_counts = counters.numpy().tolist()
        scalars = with_explained_variance(self.replicas[0].averages.means(metrics.numpy().tolist()))
        scalars |= zip(self._count_tags, step_counts, strict=True)
        return env_steps, bool(diverged), scalars

    def put_off_learning(self, steps: int) -> None:
        self.learning_starts = max(self.learning_starts, steps)
        self._learns_from.assign(self.learning_starts)

    def is_warm(self) -> bool:
        return self.env_steps.numpy() >= self._learns_from.numpy()

    def wait_for_buffers(self) -> None:
        """After a restore: puts off learning until every replica's buffer has its share again."""
        group, written = self.group, np.zeros(self.group.size, np.int64)
        everything = self.env_steps.numpy() // (self._config.num_envs * group.size)
        for replica in self.replicas:
            written[replica.index] = (
                replica.buffer.steps_written.numpy() if replica.saves_buffer else everything
            )
        collected = group.sum_over_workers(written).min() * self._config.num_envs * group.size
        self._learns_from.assign(self.env_steps + max(self.learning_starts - int(collected), 0))

    def has_diverged(self) -> bool:
        """For weights that may have been changed since the last report."""
        with tf.device(self.group.devices[0]), without_graph_optimizer():
            return bool(self._check_divergence())

    def minibatches(
        self, iteration: tf.Tensor, progress: tf.Tensor, env_steps: tf.Tensor
    ) -> list[Minibatches]:
        """What each local replica learns from in this iteration."""
        steps = self._each(Replica.ask_environment, self._each(Replica.read, shared=(iteration,)))
        targets = self._prepare(steps, progress, env_steps)
        return self._each(Replica.make_minibatches, targets, shared=(iteration,))

    def clock(self, per_replica: list[Nest]) -> tuple[tf.Tensor, list[Nest]]:
        """The time at which all are ready, and each again, on its own device and only from then."""
        now = time_when_ready(per_replica)
        return now, self._each(lambda _, nest: usable_after(now, nest), per_replica)

    def histograms(self) -> dict[str, np.ndarray]:
        if not self._config.log.histograms and type(self.agent).histograms is Agent.histograms:
            return {}
        return {name: values.numpy() for name, values in self._histograms().items()}

    def shared_state(self, replica: Replica) -> Nest:
        """Beside the weights, the variables that are the same on all replicas."""
        counters = {"iteration": self.iteration, "env_steps": self.env_steps}
        return {"counters": counters, "engine": replica.engine.state()}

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

        def run_stage(stage: int, step: tf.Tensor, continues: tf.Tensor) -> tf.Tensor:
            sums = self._each(self._gradients, minibatches, shared=(stage, step, progress))
            return self._each(self._apply, self.group.sum(sums), shared=(stage, continues))[0]

        def gradient_step(step: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            continues = tf.constant(True)
            for index, runner in enumerate(self.engine.stages):
                run = partial(run_stage, index, step, continues)
                if runner.stage.period == 1:
                    continues = run()
                else:  # Counted over the whole run, as an update may be shorter than a period.
                    number = iteration * count + tf.cast(step, tf.int64) + 1
                    due = number % runner.stage.period == 0
                    continues = tf.cond(due, run, partial(tf.identity, continues))
            return step + 1, continues

        steps_done, _ = tf.while_loop(
            lambda step, continues: continues & (step < count),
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
            return self.replicas[0].histograms(*self.moment())

    def _each(
        self, step: Callable[..., Any], *per_replica: list[Any], shared: tuple[Any, ...] = ()
    ) -> list[Any]:
        return on_each(self.replicas, step, *per_replica, shared=shared)
