"""Learns from rollouts: stores them, makes targets and updates. It steps no environment."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.compilation import host_of, traced
from rlapp.core.constraints import Multipliers
from rlapp.core.environment import Ask
from rlapp.core.loop.clock import time_when_ready, usable_after
from rlapp.core.loop.replica import Minibatches, Replica
from rlapp.core.loop.replica_group import ReplicaGroup, on_each
from rlapp.core.loop.role_learner import RoleLearner
from rlapp.core.metrics.value_fit import with_explained_variance
from rlapp.core.records import Nest, Rollout, Transition
from rlapp.core.roles import ONLY_ROLE, by_role, members_of
from rlapp.core.tensorflow_private import without_graph_optimizer
from rlapp.spaces.images import convolved_images


class Learner:
    def __init__(
        self,
        agents: Sequence[Agent],
        step_specs: Sequence[Transition],
        group: ReplicaGroup,
        asks: Sequence[Ask] = (),
        buffer_length: int | None = None,
    ) -> None:
        """Each sequence has an entry for each of the group's local devices. `asks` is optional.

        `buffer_length` is that of a dataset.
        """
        self.group, self.agents, self.agent = group, agents, agents[0]
        self._config = config = self.agent.config
        with tf.device(host_of(group.devices[0])):
            self._multipliers = Multipliers(config.limits) if config.constraints else None

        def replica(role: str, n: int) -> Replica:
            place = (group.first_index + n, group.devices[n])
            ask = asks[n] if asks else None
            return Replica(
                agents[n], role, step_specs[n], *place, ask, self._multipliers, buffer_length
            )

        self.roles = {
            role: RoleLearner([replica(role, n) for n in range(len(agents))], group)
            for role in members_of(self.agent)
        }
        self.replicas = [replica for role in self.roles.values() for replica in role.replicas]
        self.engine = self.replicas[0].engine  # All roles have the same stages and schedules.
        self.steps_per_iteration = self.agent.settings.rollout_steps * config.num_envs * group.size
        self.convolves_in_graph = any(
            not x.learns_in_xla and convolved_images(x.agent.description, config)
            for x in self.replicas
        )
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
        env_steps, has_steps = self.store(rollouts)

        def learn(role: RoleLearner, since: tf.Tensor) -> tf.Tensor:
            with tf.control_dependencies([since]):
                prepared, minibatches = self.clock(role.minibatches(iteration, progress, env_steps))
            updated = time_when_ready(role.update(minibatches, iteration, progress))
            return tf.nn.relu(tf.stack([prepared - since, updated - prepared]))  # Roles overlap.

        seconds = nothing = tf.zeros([2], tf.float64)
        for role, is_due in zip(self.roles.values(), has_steps, strict=True):
            own = partial(learn, role, now + tf.reduce_sum(seconds))
            if self.learning_starts:
                is_due &= env_steps >= self._learns_from
            seconds += own() if is_due is True else tf.cond(is_due, own, lambda: nothing)
        return seconds

    def store(self, rollouts: list[Rollout]) -> tuple[tf.Tensor, list[tf.Tensor | bool]]:
        """Returns the steps that the run has then taken, and whether each role had any."""
        if not rollouts:
            return self._count_iteration(), [True]
        progress = self.moment()[1]
        if self._multipliers:
            measured = self.group.sum([rollout.measured for rollout in rollouts])[0]
            self._multipliers.update(
                measured, self.steps_per_iteration / self._config.steps, progress
            )
        has_steps = [
            role.store(on_each(role.replicas, Replica.own_rollout, rollouts), progress)
            for role in self.roles.values()
        ]
        return self._count_iteration(), has_steps

    def _count_iteration(self) -> tf.Tensor:
        self.iteration.assign_add(1)
        return tf.identity(self.env_steps.assign_add(self.steps_per_iteration))

    def minibatches(self) -> list[list[Minibatches]]:
        """Of each role and local replica, for `update`."""
        moment = (*self.moment(), tf.identity(self.env_steps))
        return [role.minibatches(*moment) for role in self.roles.values()]

    def update(self, minibatches: list[list[Minibatches]]) -> list[tf.Tensor]:
        roles = zip(self.roles.values(), minibatches, strict=True)
        return [role.update(own, *self.moment()) for role, own in roles]

    def report(self) -> list[Nest]:
        """For `read_report`."""
        counts = [role.engine.step_counts() for role in self.roles.values()]
        latest = [role.replicas[0].averages.latest() for role in self.roles.values()]
        limits = self._multipliers.scalars() if self._multipliers else {}
        self._count_tags, self._limit_tags = list(counts[0]), list(limits)
        counters = [self.env_steps, tf.cast(self._has_diverged(), tf.int64)]
        counters += [count for own in counts for count in own.values()]
        values = [tf.cast([value], tf.float32) for value in limits.values()]
        return [tf.concat([*values, *latest], axis=0), tf.stack(counters)]

    def read_report(
        self, metrics: tf.Tensor, counters: tf.Tensor
    ) -> tuple[int, bool, dict[str, float]]:
        """The run's steps, whether it has diverged, and the latest update's values.

        With several roles, a usual tag is their mean.
        """
        env_steps, diverged, *step_counts = counters.numpy().tolist()
        values, counts = iter(metrics.numpy().tolist()), iter(step_counts)
        scalars, of_roles = dict(zip(self._limit_tags, values, strict=False)), defaultdict(list)
        for name, role in self.roles.items():
            own = with_explained_variance(role.replicas[0].averages.means(values))
            for tag, value in (own | dict(zip(self._count_tags, counts, strict=False))).items():
                of_roles[tag].append(value)
                scalars[_tag(name, tag)] = value
        if ONLY_ROLE not in self.roles:
            scalars |= {tag: fmean(found) for tag, found in of_roles.items()}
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
            own = replica.buffer.steps_written.numpy() if replica.saves_buffer else everything
            written[replica.index] = max(written[replica.index], own)
        collected = group.sum_over_workers(written).min() * self._config.num_envs * group.size
        self._learns_from.assign(self.env_steps + max(self.learning_starts - int(collected), 0))

    def has_diverged(self) -> bool:
        """For weights that may have been changed since the last report."""
        with tf.device(self.group.devices[0]), without_graph_optimizer():
            return bool(self._check_divergence())

    def clock(self, per_replica: list[Nest]) -> tuple[tf.Tensor, list[Nest]]:
        """The time at which all are ready, and each again, on its own device and only from then."""
        now, owners = time_when_ready(per_replica), self.replicas[: len(per_replica)]
        return now, on_each(owners, lambda _, nest: usable_after(now, nest), per_replica)

    def histograms(self) -> dict[str, np.ndarray]:
        has_none = type(self.replicas[0].agent).histograms is Agent.histograms
        if has_none and not self._config.log.histograms:
            return {}
        return {name: values.numpy() for name, values in self._histograms().items()}

    def replicas_on(self, device: int) -> dict[str, Replica]:
        """By role, those on the local device with this index."""
        return {name: role.replicas[device] for name, role in self.roles.items()}

    def shared_state(self, device: int) -> Nest:
        """Beside the weights, the variables that are the same on all devices."""
        engines = {name: x.engine.state() for name, x in self.replicas_on(device).items()}
        return {
            "counters": {"iteration": self.iteration, "env_steps": self.env_steps},
            "engine": by_role(engines),
            "constraints": self._multipliers.state() if self._multipliers else {},
        }

    def _has_diverged(self) -> tf.Tensor:
        is_over = self.env_steps >= self._config.steps
        return tf.reduce_any([role.has_diverged(is_over) for role in self.roles.values()])

    def _first_replicas_histograms(self) -> Nest:
        with tf.device(self.group.devices[0]):
            found = {k: x.histograms(*self.moment()) for k, x in self.replicas_on(0).items()}
        return {_tag(role, tag): x for role, own in found.items() for tag, x in own.items()}


def _tag(role: str, tag: str) -> str:
    return tag if role == ONLY_ROLE else f"roles/{role}/{tag}"
