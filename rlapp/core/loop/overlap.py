"""A learner that collects each rollout while it learns from the one before."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.loop.learner import PHASES, Learner
from rlapp.core.loop.replica import Minibatches, Replica
from rlapp.core.records import Nest


class OverlappedLearner(Learner):
    """A copy of the agent acts, with the weights from before the update that runs beside it.

    The two share no variable and are joined in every iteration, so timing decides nothing. The copy
    is made anew each time, so a checkpoint need only add the rollout that is still to be learned.
    """

    def _trace(self) -> None:
        self._learning_starts = max(self._learning_starts, self.steps_per_iteration)
        self._learns_from.assign(self._learning_starts)
        self._copy_weights = _graph(lambda: self._each(Replica.copy_weights_to_actor))
        self._read = _graph(lambda: self.minibatches(*self._moment(), tf.identity(self.env_steps)))
        self._learn = _graph(
            lambda minibatches: self.update(minibatches, *self._moment()), self._read
        )
        self._roll_out = _graph(lambda: self._collect(*self._moment()))
        self._keep = _graph(self._store, self._roll_out)
        self._sum_up = _graph(self._report)

    def _run(self, iterations: int) -> Nest:
        seconds = np.zeros(len(PHASES))
        with ThreadPoolExecutor(1) as updater:
            for _ in range(iterations):
                seconds += self._overlapped_iteration(updater)
        return [tf.constant(seconds), *self._sum_up()]

    def _overlapped_iteration(self, updater: ThreadPoolExecutor) -> list[float]:
        """The update's time is what was left of it when the rollout ended."""
        started, update = time.perf_counter(), None
        self._copy_weights()
        if self.env_steps.numpy() >= self._learns_from.numpy():
            # Reading comes first, as it may ask questions of an instance that is about to step.
            update = updater.submit(self._learn_on_device, self._read())
        prepared = time.perf_counter()
        try:
            rollouts = self._roll_out()
        except tf.errors.OpError:
            if update:  # The run is saved at the step before, and so with that step's weights.
                update.result()
                self._each(Replica.copy_weights_from_actor)
            raise
        collected = time.perf_counter()
        if update:
            update.result()
        self._keep(rollouts)
        return [collected - prepared, prepared - started, time.perf_counter() - collected]

    def _learn_on_device(self, minibatches: list[Minibatches]) -> None:
        with tf.device(self.group.devices[0]):
            self._learn(minibatches)


def _graph(function: Nest, *sources: Nest) -> Nest:
    """Traced now, for arguments like the results of the graphs `sources`."""
    specs = [
        tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), source.structured_outputs)
        for source in sources
    ]
    return traced(function, xla=False).get_concrete_function(*specs)
