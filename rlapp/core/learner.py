"""The training iteration (collect, normalise, make targets, update) as one graph."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.compilation import traced, without_graph_optimizer
from rlapp.core.group import Group
from rlapp.core.records import Environment, Nest
from rlapp.core.replica import Lesson, Replica
from rlapp.core.vision import convolved_images

PHASES = ("collect", "targets", "update")
_EPISODE_TAGS = ("rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/success_rate")


class Learner:
    def __init__(
        self, make_agent: Callable[[], Agent], envs: Sequence[Environment], group: Group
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
        self.steps_per_iteration = (
            config.agent_settings.rollout_steps * config.num_envs * group.size
        )

        # One replica runs a whole update in one XLA call. Several must leave XLA to all-reduce.
        xla, alone = self.replicas[0].learns_in_xla, group.size == 1
        self._convolves_in_graph = not xla and convolved_images(self.agent.description, config)
        self.update = traced(self._update, xla and alone)
        self._gradients = Replica.gradients if alone else traced(Replica.gradients, xla)
        self._apply = Replica.apply if alone else traced(Replica.apply, xla)
        with tf.device(group.devices[0]):
            self.iteration = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.env_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.iterate = traced(self._iterate, xla=False).get_concrete_function(
                tf.TensorSpec([], tf.int64)
            )
            self._weights_are_finite = traced(
                self._check_weights, xla=False
            ).get_concrete_function()
        self._histograms = traced(self._first_replicas_histograms, xla=False)

    def advance(self, iterations: int) -> np.ndarray:
        """Runs `iterations` in one call. Returns the seconds spent in each of `PHASES`."""
        options = nullcontext if self._convolves_in_graph else without_graph_optimizer
        with tf.device(self.group.devices[0]), options():
            return self.iterate(tf.constant(iterations, tf.int64)).numpy()

    def scalars(self) -> dict[str, float]:
        """The latest episodes of all replicas, and the latest update. Every worker must call it."""
        local = sum(replica.collector.episodes.recent_sums() for replica in self.replicas)
        sums, counts = self.group.sum_over_workers(np.asarray(local))
        episodes = zip(_EPISODE_TAGS, sums.tolist(), counts.tolist(), strict=True)
        return {
            **{tag: total / count for tag, total, count in episodes if count},
            **self.replicas[0].metrics(),
            "train/n_updates": int(self.engine.steps_taken),
            "train/skipped_updates": int(self.engine.steps_skipped),
        }

    def histograms(self) -> dict[str, np.ndarray]:
        if not self._config.log.histograms and type(self.agent).histograms is Agent.histograms:
            return {}
        return {name: values.numpy() for name, values in self._histograms().items()}

    def weights_are_finite(self) -> bool:
        return bool(self._weights_are_finite())

    def shared_state(self, replica: Replica) -> Nest:
        """Beside the weights, the variables that are the same on all replicas."""
        counters = {"iteration": self.iteration, "env_steps": self.env_steps}
        return {"counters": counters, "engine": replica.engine.state()}

    def _progress(self) -> tf.Tensor:
        return tf.cast(tf.minimum(self.env_steps / self._config.steps, 1.0), tf.float32)

    def _iterate(self, count: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(
            lambda done, _: done < count,
            lambda done, seconds: (done + 1, seconds + self._iteration()),
            (tf.zeros_like(count), tf.zeros([len(PHASES)], tf.float64)),
            parallel_iterations=1,
        )[1]

    def _iteration(self) -> tf.Tensor:
        started, (iteration, progress) = _clock((tf.identity(self.iteration), self._progress()))
        sums = self.group.sum(self._each(Replica.collect, shared=(iteration, progress)))
        collected, sums = _clock(sums)
        self._each(Replica.absorb, sums)
        # The counters move only once the rollout is whole, so a failed one leaves no trace.
        with tf.control_dependencies([collected]):
            self.iteration.assign_add(1)
            env_steps = tf.identity(self.env_steps.assign_add(self.steps_per_iteration))

        def learn() -> tf.Tensor:
            lessons = self._each(Replica.prepare, shared=(iteration, progress, env_steps))
            if self.agent.standardize_advantages:
                sums = self.group.sum(self._each(Replica.measure_advantages, lessons))
                lessons = self._each(Replica.standardize_advantages, lessons, sums)
            prepared, lessons = _clock(lessons)
            updated, _ = _clock(self.update(lessons, progress))
            return tf.stack([prepared, updated])

        if self.agent.warmup_steps:
            warm = env_steps >= self.agent.warmup_steps
            later = tf.cond(warm, learn, lambda: tf.stack([collected, collected]))
        else:
            later = learn()
        return tf.stack([collected - started, later[0] - collected, later[1] - later[0]])

    def _update(self, lessons: list[Lesson], progress: tf.Tensor) -> tf.Tensor:
        def gradient_step(step: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            sums = self.group.sum(self._each(self._gradients, lessons, shared=(step, progress)))
            return step + 1, self._each(self._apply, sums)[0]

        return tf.while_loop(
            lambda step, goes_on: goes_on & (step < lessons[0].order.shape[0]),
            gradient_step,
            (0, True),
            parallel_iterations=1,
        )[0]

    def _check_weights(self) -> tf.Tensor:
        weights = tf.nest.flatten(self.agent.weights())
        finite = [tf.reduce_all(tf.math.is_finite(w)) for w in weights if w.dtype.is_floating]
        return tf.reduce_all(finite)

    def _first_replicas_histograms(self) -> Nest:
        with tf.device(self.group.devices[0]):
            return self.replicas[0].histograms(tf.identity(self.iteration), self._progress())

    def _each(
        self, step: Callable[..., Any], *per_replica: list[Any], shared: tuple[Any, ...] = ()
    ) -> list[Any]:
        """Traces `step` for each local replica, on its device. The graph runs them side by side."""
        results = []
        for replica, *own in zip(self.replicas, *per_replica, strict=True):
            with tf.device(replica.device):
                results.append(step(replica, *own, *shared))
        return results


def _clock(nest: Nest) -> tuple[tf.Tensor, Nest]:
    """The time at which `nest` is ready, and `nest` again, which is usable only after that."""
    with tf.control_dependencies(tf.nest.flatten(nest)):
        now = tf.timestamp()
    with tf.control_dependencies([now]):
        return now, tf.nest.map_structure(tf.identity, nest)
