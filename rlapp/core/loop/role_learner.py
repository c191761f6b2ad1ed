"""One agent's learning, on all replicas: its normalisers, its targets and its gradient steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from rlapp.core.agent import Targets
from rlapp.core.compilation import traced
from rlapp.core.loop.replica import Minibatches, Replica
from rlapp.core.loop.replica_group import ReplicaGroup, on_each
from rlapp.core.records import Nest, Rollout


class RoleLearner:
    """A run has one, unless it is of a team with several roles."""

    def __init__(self, replicas: list[Replica], group: ReplicaGroup) -> None:
        self.replicas, self._group = replicas, group
        self.agent, self.engine = replicas[0].agent, replicas[0].engine
        # One replica runs each phase in one XLA call. Several must leave XLA to all-reduce.
        xla, alone = replicas[0].learns_in_xla, group.size == 1
        self._normalize = (
            traced(self._update_normalizers, xla) if alone else self._update_normalizers
        )
        self._prepare = traced(self._make_targets, xla) if alone else self._make_targets
        self.update = traced(self._update, xla and alone)
        self._gradients = Replica.gradients if alone else traced(Replica.gradients, xla)
        self._apply = Replica.apply if alone else traced(Replica.apply, xla)

    def store(self, rollouts: list[Rollout], progress: tf.Tensor) -> tf.Tensor | bool:
        """Returns whether it had any. In a game, a role may not move for a whole rollout."""

        def store() -> bool:
            self._normalize(self._each(Replica.store, rollouts, shared=(progress,)))
            return True

        if not (rollouts[0].gaps and self.agent.description.team):
            self._each(Replica.cut_episodes, rollouts)
            return store()
        is_empty = self._each(lambda _, x: tf.cast(tf.reduce_all(x.gaps[0]), tf.float32), rollouts)
        has_steps = self._group.sum(is_empty)[0] == 0
        self._each(Replica.cut_episodes, rollouts, shared=(~has_steps,))
        return tf.cond(has_steps, store, lambda: False)

    def minibatches(
        self, iteration: tf.Tensor, progress: tf.Tensor, env_steps: tf.Tensor
    ) -> list[Minibatches]:
        """What each local replica learns from in this iteration."""
        steps = self._each(Replica.ask_environment, self._each(Replica.read, shared=(iteration,)))
        targets = self._prepare(steps, progress, env_steps)
        return self._each(Replica.make_minibatches, targets, shared=(iteration,))

    def has_diverged(self, is_over: tf.Tensor) -> tf.Tensor:
        weights = tf.nest.flatten(self.agent.variables)
        finite = [tf.reduce_all(tf.math.is_finite(w)) for w in weights if w.dtype.is_floating]
        stuck = [x.is_stuck(self._minibatches_per_update, is_over) for x in self.engine.stages]
        return tf.reduce_any(stuck) | ~tf.reduce_all(finite)

    def _update_normalizers(self, rollouts: list[Nest]) -> None:
        self._each(
            Replica.update_statistics, self._group.sum(self._each(Replica.measure, rollouts))
        )

    def _make_targets(
        self, steps: list[Nest], progress: tf.Tensor, env_steps: tf.Tensor
    ) -> list[Targets]:
        targets = self._each(Replica.prepare, steps, shared=(progress, env_steps))
        if not self.agent.standardize_advantages:
            return targets
        sums = self._group.sum(self._each(Replica.measure_advantages, targets))
        return self._each(Replica.standardize_advantages, targets, sums)

    def _update(
        self, minibatches: list[Minibatches], iteration: tf.Tensor, progress: tf.Tensor
    ) -> tf.Tensor:
        self._minibatches_per_update = count = minibatches[0].order.shape[0]

        def run_stage(stage: int, step: tf.Tensor, continues: tf.Tensor) -> tf.Tensor:
            sums = self._each(self._gradients, minibatches, shared=(stage, step, progress))
            return self._each(self._apply, self._group.sum(sums), shared=(stage, continues))[0]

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

    def _each(
        self, step: Callable[..., Any], *per_replica: list[Any], shared: tuple[Any, ...] = ()
    ) -> list[Any]:
        return on_each(self.replicas, step, *per_replica, shared=shared)
