"""A training loop that collects each rollout while it learns from the one before."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from rlapp.core.acting import specs_of
from rlapp.core.agent import Agent
from rlapp.core.loop.collector import assign
from rlapp.core.loop.replica import Minibatches
from rlapp.core.loop.replica_group import on_each
from rlapp.core.loop.training_loop import PHASES, TrainingLoop, graph
from rlapp.core.records import Nest


class OverlappedLoop(TrainingLoop):
    """A copy of the agent acts, with the weights from before the update that runs beside it.

    The two share no variable and are joined in every iteration, so timing decides nothing. The copy
    is made anew each time, so a checkpoint need only add the rollout that is still to be learned.
    """

    def _agent_that_acts(self, agent: Agent, make_agent: Callable[[], Agent]) -> Agent:
        return make_agent()

    def _trace(self) -> None:
        learner = self.learner
        learner.put_off_learning(learner.steps_per_iteration)
        self._copy_weights = graph(lambda: self._assign(self._actors(), learner.agents))
        self._read = graph(learner.minibatches)
        self._learn = graph(learner.update, specs_of(self._read.structured_outputs))
        self._first = graph(self._begin)
        self._keep = graph(
            lambda collected: learner.store(self._finish(collected, self._moment()))[0],
            self._collected_spec(self._first),
        )
        self._sum_up = graph(self._report)

    def _run(self, iterations: int) -> Nest:
        seconds = np.zeros(len(PHASES))
        with ThreadPoolExecutor(1) as updater:
            for _ in range(iterations):
                seconds += self._overlapped_iteration(updater)
        return seconds, *self._sum_up()

    def _overlapped_iteration(self, updater: ThreadPoolExecutor) -> list[float]:
        """The update's time is what was left of it when the rollout ended."""
        started, update = time.perf_counter(), None
        self._copy_weights()
        begun = None if self.is_compiled else self._first()  # Actors need not wait for a thread.
        if self.learner.is_warm():
            # Reading comes first, as it may ask questions of an instance that is about to step.
            update = updater.submit(self._learn_on_device, self._read())
        prepared = time.perf_counter()
        try:
            rollouts = self._collect(begun or self._first())
        except Exception:
            if update:  # The run is saved at the step before, and so with that step's weights.
                update.result()
                self._assign(self.learner.agents, self._actors())
            raise
        collected = time.perf_counter()
        if update:
            update.result()
        self._keep(rollouts)
        return [collected - prepared, prepared - started, time.perf_counter() - collected]

    def _learn_on_device(self, minibatches: list[list[Minibatches]]) -> None:
        with tf.device(self.group.devices[0]):
            self._learn(minibatches)

    def _actors(self) -> list[Agent]:
        return [collector.agent for collector in self.collectors]

    def _assign(self, takers: Sequence[Agent], givers: Sequence[Agent]) -> None:
        on_each(self.collectors, lambda _, x, y: assign(x.variables, y.variables), takers, givers)
