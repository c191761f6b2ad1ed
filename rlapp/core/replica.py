"""One device's copy of the agent, with its own environments, random stream and buffer."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rlapp.core.agent import Agent, Targets
from rlapp.core.averages import Averages
from rlapp.core.buffer import Buffer
from rlapp.core.collector import Collector
from rlapp.core.compilation import traced, uses_xla
from rlapp.core.engine import Engine, GradientSums
from rlapp.core.normalizers import Sums
from rlapp.core.randomness import make_key
from rlapp.core.records import Environment, Nest, Tensors


class Lesson(NamedTuple):
    """The data of one update."""

    samples: Tensors  # [N, ...]
    order: tf.Tensor  # [gradient steps, minibatch]: indices into the samples


class Replica:
    """The steps of an iteration, cut wherever replicas must add up their sums."""

    def __init__(
        self, make_agent: Callable[[], Agent], env: Environment, index: int, device: str
    ) -> None:
        self.index = index  # Among the replicas of all workers.
        self.device = device
        with tf.device(device):
            self.agent = agent = make_agent()
            config = agent.config
            self.learns_in_xla = uses_xla(agent.description, config, device, learning=True)
            self.collector = Collector(
                env,
                agent,
                config.agent_settings.rollout_steps,
                self._key("reset", 0),
                xla=uses_xla(agent.description, config, device, learning=False),
            )
            self.buffer = Buffer(
                self.collector.step_spec,
                agent.buffer_length,
                agent.prioritized,
                whole_writes=agent.buffer_length == config.agent_settings.rollout_steps,
            )
            self.engine = Engine(agent.networks, agent.loss, config)
            self.targets = traced(agent.targets, self.learns_in_xla)
            self._target_metrics, self._step_metrics = Averages(), Averages()

    def collect(self, iteration: tf.Tensor, progress: tf.Tensor) -> Nest:
        """Adds a rollout to the buffer, and returns the part of it that `measure` takes."""
        steps, discounted_return = self.collector.collect(self._key("collect", iteration), progress)
        self.buffer.write(steps)
        return steps.observation, steps.reward, discounted_return

    def measure(self, collected: Nest) -> Nest:
        observation, reward, discounted_return = collected
        return (
            self.agent.observation_normalizer.measure(observation),
            self.agent.reward_normalizer.measure(reward, discounted_return),
        )

    def update_statistics(self, sums: Nest) -> None:
        self.agent.observation_normalizer.update(sums[0])
        self.agent.reward_normalizer.update(sums[1])

    def read(self, iteration: tf.Tensor) -> Nest:
        return self.agent.read(self.buffer, self._key("read", iteration))

    def prepare(self, steps: Nest, progress: tf.Tensor, env_steps: tf.Tensor) -> Targets:
        """Sets the schedules, and makes targets of what `read` returned."""
        targets = self.targets(steps)
        self._step_metrics.clear()
        self._target_metrics.clear()
        self._target_metrics.add(targets.metrics | self.engine.begin_update(progress, env_steps))
        return targets._replace(metrics={})

    def measure_advantages(self, targets: Targets) -> Sums:
        advantage = tf.reshape(targets.samples["advantage"], [-1])
        return Sums.of(advantage, targets.samples.get("weight"))

    def standardize_advantages(self, targets: Targets, sums: Sums) -> Targets:
        advantage = sums.standardize(targets.samples["advantage"])
        return targets._replace(samples=targets.samples | {"advantage": advantage})

    def deal(self, targets: Targets, iteration: tf.Tensor) -> Lesson:
        """Stores the new priorities, if there are any, and draws the minibatches."""
        if targets.priorities is not None:
            self.buffer.set_priorities(*targets.priorities)
        count = tf.nest.flatten(targets.samples)[0].shape[0]
        order = self.agent.minibatch_order(self._key("order", iteration), count)
        return Lesson(targets.samples, order)

    def gradients(self, lesson: Lesson, step: tf.Tensor, progress: tf.Tensor) -> GradientSums:
        return self.engine.gradients(_minibatch(lesson, step), progress)

    def apply(self, sums: GradientSums) -> tf.Tensor:
        """Takes one gradient step. Returns whether the update goes on."""
        metrics = sums.means(sums.metrics)
        ends = self.agent.ends_update(metrics)
        goes_on = tf.constant(True) if ends is None else ~ends
        norms = self.engine.apply(sums, goes_on)
        self._step_metrics.add({f"train/{name}": value for name, value in metrics.items()} | norms)
        return goes_on

    def histograms(self, iteration: tf.Tensor, progress: tf.Tensor) -> Tensors:
        """Distributions on one fresh minibatch. Changes nothing."""
        targets = self.targets(self.read(iteration))._replace(priorities=None)
        if self.agent.standardize_advantages:
            targets = self.standardize_advantages(targets, self.measure_advantages(targets))
        lesson = self.deal(targets, iteration)
        values = self.agent.histograms(_minibatch(lesson, tf.constant(0)))
        if self.agent.config.log.histograms:
            sums = self.gradients(lesson, tf.constant(0), progress)
            for network, flat in sums.means(sums.gradients).items():
                optimizer = self.engine.optimizers[network]
                for name, gradient in optimizer.split(flat).items():
                    values[f"weights/{network}/{name}"] = tf.identity(optimizer.variables[name])
                    values[f"gradients/{network}/{name}"] = gradient
        return values

    def forget_episodes(self, restarted: tf.Tensor) -> None:
        """The `[B]` environments that are `restarted` did not go on where they left off."""
        self.collector.forget_episodes(restarted)
        # Their stored steps end in a truncation, so that no target runs into the new episode.
        slots = self.buffer.latest_slots(1)[0][restarted]
        self.buffer.scatter(self.buffer.fields.truncated, slots, tf.ones_like(slots, tf.bool))

    def metrics(self) -> Tensors:
        """Means over the latest update."""
        return self._target_metrics.means() | self._step_metrics.means()

    def _key(self, purpose: str, counter: tf.Tensor | int) -> tf.Tensor:
        return make_key(self.agent.config.seed, f"replica{self.index}/{purpose}", counter)


def _minibatch(lesson: Lesson, step: tf.Tensor) -> Tensors:
    indices = tf.gather(lesson.order, step)
    return tf.nest.map_structure(lambda x: tf.gather(x, indices), lesson.samples)
