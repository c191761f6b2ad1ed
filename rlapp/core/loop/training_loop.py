"""Joins collectors and a learner: collect a rollout, learn from it, and again."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.acting import Acting, specs_of
from rlapp.core.agent import Agent
from rlapp.core.compilation import traced
from rlapp.core.environment import (
    CompiledEnvironment,
    Environment,
    PythonEnvironment,
    collect_side_by_side,
)
from rlapp.core.loop.actor_collector import ActorCollector
from rlapp.core.loop.clock import time_when_ready, usable_after
from rlapp.core.loop.collector import Collector, Moment
from rlapp.core.loop.compiled_collector import CompiledCollector
from rlapp.core.loop.learner import Learner
from rlapp.core.loop.questions import Questions
from rlapp.core.loop.replica import replica_key
from rlapp.core.loop.replica_group import ReplicaGroup, on_each
from rlapp.core.records import Nest
from rlapp.core.tensorflow_private import without_graph_optimizer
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


class TrainingLoop:
    """With compiled environments, many iterations are one call of a graph. With actors, each is."""

    def __init__(
        self,
        make_agent: Callable[[], Agent],
        envs: Sequence[Environment],
        group: ReplicaGroup,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`envs` has a batch for each local device. `check` may raise to abandon a rollout."""
        self.envs = envs
        self.group = group
        self.is_compiled = envs[0].compiled
        self._check = check
        self._home = HomeThread.current()
        self.collectors: list[Any] = []
        agents = []
        for index, (env, device) in enumerate(zip(envs, group.devices, strict=True)):
            with tf.device(device):
                agents.append(agent := make_agent())
                actor = self._agent_that_acts(agent, make_agent)
                if agent.settings.needs_rules:
                    agent.rules = actor.rules = env.known_rules()
                if getattr(agent.settings, "symmetries", False):
                    agent.symmetries = env.symmetries()
                key = replica_key(agent, group.first_index + index, "reset", 0)
                self.collectors.append(_collector_for(env, Acting(actor, device), key))
        self._questions: list[Questions] = [
            Questions(x.ask) for x in envs if isinstance(x, PythonEnvironment)
        ]
        specs = [collector.step_spec for collector in self.collectors]
        self.learner = Learner(agents, specs, group, self._questions)
        with tf.device(group.devices[0]):
            self._trace()

    def advance(self, iterations: int) -> IterationStats:
        """Runs `iterations`, as every worker of a cluster must."""
        options = nullcontext if self.learner.convolves_in_graph else without_graph_optimizer

        def run() -> Nest:
            with tf.device(self.group.devices[0]), options():
                return self._run(iterations)

        for index, env in enumerate(self.envs):
            self.forget_episodes(index, env.take_back())
        try:
            is_asked = any(questions.are_asked for questions in self._questions)
            seconds, rollouts, *progress = self._home.run_elsewhere(run) if is_asked else run()
        except tf.errors.OpError:
            for failure in filter(None, (questions.failure for questions in self._questions)):
                raise failure from None
            raise
        env_steps, diverged, scalars = self.learner.read_report(*progress)
        scalars = self._rollout_scalars(rollouts.numpy()) | scalars
        return IterationStats(env_steps, np.array(seconds), scalars, diverged)

    def forget_episodes(self, index: int, restarted: np.ndarray) -> None:
        """The `[B]` environments of a local replica that are `restarted` began new episodes."""
        if restarted.any():
            with tf.device(self.group.devices[index]):
                self.collectors[index].forget_episodes(tf.constant(restarted))
                for replica in self.learner.replicas_on(index).values():
                    replica.end_episodes(tf.constant(restarted[replica.rows]))

    def _agent_that_acts(self, agent: Agent, make_agent: Callable[[], Agent]) -> Agent:
        return agent

    def _trace(self) -> None:
        if self.is_compiled:
            self.iterate = graph(self._iterate, tf.TensorSpec([], tf.int64))
        else:
            self._first = graph(self._begin)
            self.iterate = graph(self._learn_and_begin, self._collected_spec(self._first))
            self._sum_up = graph(self._report)

    def _run(self, iterations: int) -> Nest:
        """The seconds in each phase, and then the `_report`."""
        if self.is_compiled:
            return self.iterate(tf.constant(iterations, tf.int64))
        started, learning, begun = time.perf_counter(), np.zeros(2), self._first()
        for _ in range(iterations):
            seconds, begun = self.iterate(self._collect(begun))
            learning += seconds.numpy()
        return [time.perf_counter() - started - learning.sum(), *learning], *self._sum_up()

    def _iterate(self, count: tf.Tensor) -> list[tf.Tensor]:
        def iteration(done: tf.Tensor, seconds: tf.Tensor) -> Nest:
            moment = self._moment()
            started = time_when_ready(moment)
            moment = usable_after(started, moment)
            collected, rollouts = self.learner.clock(self._begin(moment))
            with tf.control_dependencies([collected]):
                learning = self.learner.learn(
                    rollouts, moment.iteration, moment.progress, collected
                )
            return done + 1, seconds + tf.concat([[collected - started], learning], 0)

        _, seconds = tf.while_loop(
            lambda done, _: done < count,
            iteration,
            (tf.zeros_like(count), tf.zeros([len(PHASES)], tf.float64)),
            parallel_iterations=1,
        )
        return [seconds, *self._report()]

    def _learn_and_begin(self, collected: Nest) -> Nest:
        moment = self._moment()
        started, rollouts = self.learner.clock(self._finish(collected, moment))
        with tf.control_dependencies([started]):
            seconds = self.learner.learn(rollouts, moment.iteration, moment.progress, started)
        return seconds, self._begin()

    def _begin(self, moment: Moment | None = None) -> list[Nest]:
        now = moment or self._moment()
        indices = enumerate(self.learner.agents, self.group.first_index)
        keys = [replica_key(agent, index, "collect", now.iteration) for index, agent in indices]
        return on_each(self.collectors, lambda x, key: x.begin(key, now), keys)

    def _collect(self, begun: list[Nest]) -> list[Nest]:
        """Python's part, between `_begin` and `_finish`."""
        if self.is_compiled:
            return begun
        for collector, own in zip(self.collectors, begun, strict=True):
            collector.hand_over(own)
        rollouts = self._home.call(collect_side_by_side, self.envs, self._check)
        return on_each(self.collectors, ActorCollector.take, rollouts)

    def _finish(self, collected: list[Nest], moment: Moment) -> list[Nest]:
        return on_each(self.collectors, lambda x, own: x.finish(own, moment), collected)

    def _collected_spec(self, begin: Any) -> Nest:
        if self.is_compiled:
            return specs_of(begin.structured_outputs)
        return [collector.collected_spec for collector in self.collectors]

    def _moment(self) -> Moment:
        learner = self.learner
        iteration, progress = learner.moment()
        untrained_rollouts = max(1, -(-learner.learning_starts // learner.steps_per_iteration))
        untrained_steps = (untrained_rollouts - iteration) * learner.agent.settings.rollout_steps
        return Moment(iteration, progress, tf.cast(untrained_steps, tf.float32))

    def _report(self) -> list[tf.Tensor]:
        """All that `advance` reports: each separate read from Python would cost more."""
        return [tf.stack(on_each(self.collectors, Collector.take_sums)), *self.learner.report()]

    def _rollout_scalars(self, local: np.ndarray) -> dict[str, float]:
        """From each local collector's `take_sums`."""
        rows = np.zeros([self.group.size, local.shape[1]])  # Extremes cannot be added up.
        rows[self.group.first_index :][: len(local)] = local
        recent, totals = np.hsplit(self.group.sum_over_workers(rows), [2 * len(_EPISODE_TAGS)])
        means = zip(_EPISODE_TAGS, *recent.sum(axis=0).reshape(2, -1).tolist(), strict=True)
        scalars = {tag: total / count for tag, total, count in means if count}
        # A search of the real rules plays well before any training, so it is no measure of chance.
        with_untrained = not self.learner.agent.rules
        return scalars | self.collectors[0].totals.scalars(totals, with_untrained)


def graph(function: Callable[..., Any], *specs: Nest) -> Any:
    """Traced now, and not compiled."""
    return traced(function, xla=False).get_concrete_function(*specs)


def _collector_for(env: Environment, acting: Acting, key: tf.Tensor) -> Collector:
    if isinstance(env, CompiledEnvironment):
        return CompiledCollector(env, acting, key)
    assert isinstance(env, PythonEnvironment)
    return ActorCollector(env, acting)
