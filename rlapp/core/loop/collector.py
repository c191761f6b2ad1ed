"""What every way of collecting shares: the carry, and the sums over a rollout's episodes."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import tensorflow as tf

from rlapp.core.acting import Acting, specs_of
from rlapp.core.compilation import traced
from rlapp.core.constraints import CostTracker
from rlapp.core.environment import Environment
from rlapp.core.metrics.episodes import EpisodeTracker, Tallies
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.core.metrics.rollout_totals import RolloutTotals
from rlapp.core.records import Nest, Rollout, Tensors, Transition, repeated, where_rows
from rlapp.spaces.packing import Packing


class Moment(NamedTuple):
    """Where the run stands as a rollout begins."""

    iteration: tf.Tensor
    progress: tf.Tensor  # The share of the run that is done.
    untrained_steps: tf.Tensor  # That each environment has left before the first update.


class Collector(ABC):
    """One replica's. `begin` and `finish` are graph code, and actors work between the two."""

    def __init__(self, env: Environment, acting: Acting) -> None:
        self.env = env
        self.agent = agent = acting.agent
        self.device = acting.device
        self._acting = acting
        self._length = agent.settings.rollout_steps
        self._packing = Packing(agent.description)
        self._first_carry = repeated(agent.initial_carry(), env.num_envs)
        self.carry = variables_from(self._first_carry)
        self.episodes = EpisodeTracker(env.num_envs, agent.settings.gamma)
        limits = agent.config.limits
        self._costs = CostTracker(limits, env.num_envs, agent.settings.gamma) if limits else None
        self.totals = RolloutTotals(agent.description)
        self._act = traced(acting.decide, acting.xla)
        self.step_spec: Transition  # Of what `finish` gives for each step.

    @abstractmethod
    def begin(self, key: tf.Tensor, moment: Moment) -> Nest: ...

    @abstractmethod
    def finish(self, collected: Nest, moment: Moment) -> Rollout: ...

    @abstractmethod
    def first_observations(self, key: tf.Tensor) -> Nest:
        """Before any step, a batch of those with which episodes start."""

    @abstractmethod
    def take_info(self) -> InfoTotals:
        """What `info` has said since this was last called."""

    def take_sums(self) -> tf.Tensor:
        """For the log, in one vector: the latest episodes, and the rollouts since the last call."""
        return tf.concat([tf.reshape(self.episodes.recent_sums(), [-1]), self.totals.take()], 0)

    def forget_episodes(self, restarted: tf.Tensor) -> None:
        """Clears what is carried for the `[B]` environments that had to start afresh."""
        assign(self.carry, where_rows(restarted, self._first_carry, self.carry))
        self._forget_sums(restarted)

    def state(self) -> Nest:
        costs = self._costs.state() if self._costs else {}
        return {"carry": self.carry, "episodes": self.episodes.state(), "costs": costs}

    def _forget_sums(self, restarted: tf.Tensor) -> None:
        self.episodes.forget(restarted)
        if self._costs:
            self._costs.forget(restarted)

    def _tally(
        self,
        steps: Transition,
        numbers: Nest,
        cleared: tf.Tensor,
        finished: tf.Tensor,
        untrained_steps: tf.Tensor,
        idle: tf.Tensor | None = None,
        env_seconds: tf.Tensor | float = 0.0,
    ) -> tuple[Rollout, Tallies]:
        """With the rewards to learn from. The episodes' sums restart where `cleared`.

        Only those that are `finished` are scored. `numbers` are those that constraints limit.
        """
        reward = tf.sign(steps.reward) if self.agent.config.clip_rewards else steps.reward
        tallies = self.episodes.tally(steps.reward, reward, cleared, idle)
        is_idle = tf.constant(False) if idle is None else idle
        self.totals.add(steps, tallies, finished, is_idle, untrained_steps, env_seconds)
        rollout = Rollout(steps._replace(reward=reward), tallies.discounted_return)
        if idle is not None:
            rollout = rollout._replace(gaps=(idle, tallies.length == 1))
        if self._costs:
            flags = (cleared, finished, is_idle)
            costs, measured = self._costs.tally(numbers, tallies.discounted_return, *flags)
            rollout = rollout._replace(costs=costs, measured=measured)
        return rollout, tallies

    def _find_step_spec(self, beside_observation: Tensors, has_weight: bool) -> Transition:
        count = self.env.num_envs
        observation = {
            name: tf.TensorSpec([count, *shape], dtype)
            for name, (shape, dtype) in self._packing.fields.items()
        }
        shown, noise = observation | specs_of(beside_observation), self._acting.noise_spec(count)
        act = self._act.get_concrete_function(shown, specs_of(self.carry), noise, tf.TensorSpec([]))
        action, _, extras = specs_of(act.structured_outputs[0])
        flag, number = tf.TensorSpec([count], tf.bool), tf.TensorSpec([count])
        again = flag if self.agent.description.names_turns else ()
        weight = number if has_weight else ()
        return Transition(
            observation, action, number, observation, flag, flag, extras, weight, again
        )


def variables_from(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda value: tf.Variable(value, trainable=False), nest)


def assign(variables: Nest, values: Nest) -> None:
    tf.nest.map_structure(lambda variable, value: variable.assign(value), variables, values)
