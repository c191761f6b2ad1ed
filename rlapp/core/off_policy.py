"""What agents that learn values from replayed transitions share."""

from abc import abstractmethod
from typing import NamedTuple

import tensorflow as tf

from rlapp.configs.agent_settings import OffPolicySettings
from rlapp.configs.schema import Config, section_of
from rlapp.core.agent import Agent, Targets
from rlapp.core.environment import Ask
from rlapp.core.records import Nest
from rlapp.core.replay.buffer import Buffer, Windows
from rlapp.core.replay.hindsight import Hindsight, Relabelled
from rlapp.core.replay.transitions import (
    BURN_IN,
    SEQUENCE_LENGTH,
    Batch,
    n_step_batch,
    sequence_batch,
)
from rlapp.spaces.description import EnvDescription


class Drawn(NamedTuple):
    """The samples of a whole round of updates, with raw rewards."""

    batch: Batch
    slot: tf.Tensor  # [N]
    relative_probability: tf.Tensor  # [N]
    relabelled: Relabelled | Nest  # Empty without hindsight.


class OffPolicyAgent(Agent):
    """Its losses get a `Batch`, drawn with n-step returns, priorities and hindsight as its
    `OffPolicySettings` say, and with rewards scaled by today's statistics.

    If `act` gives the bool `[B]` extra `explored`, an n-step return stops before such a step.
    With a memory from `make_memory`, a batch holds sequences.
    """

    settings: OffPolicySettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self.prioritized = self.settings.priority_alpha > 0
        self._updates = self.settings.updates_per_rollout(config.num_envs)
        self._hindsight = None
        may_relabel = description.computes_rewards and not config.network.recurrent
        may_relabel &= not config.constraints
        if self.settings.hindsight and description.goals and may_relabel:
            self._hindsight, self.tracks_episodes = Hindsight(description, config), True
            for achieved, desired in description.goals:
                self.observation_normalizer.pool(achieved.name, desired.name)

    @property
    def sequence_length(self) -> int:
        """The steps in each of a minibatch's samples."""
        return SEQUENCE_LENGTH if self._first_memory else 1

    @abstractmethod
    def td_error(self, batch: Batch) -> tf.Tensor:
        """How far each sample's value is from its target, `[N]`. Priorities are made of it."""

    def read(self, buffer: Buffer, key: tf.Tensor) -> Drawn:
        settings = self.settings
        relabelled: Nest = ()
        count = self._updates * max(1, settings.batch_size // self.sequence_length)
        before = BURN_IN + SEQUENCE_LENGTH - 1 if self._first_memory else 0
        windows = buffer.sample_windows(key, count, before + settings.target_steps)

        def n_steps(windows: Windows) -> tuple[Batch, tf.Tensor]:
            return n_step_batch(buffer, self._while_greedy(buffer, windows), settings.gamma)

        if self._hindsight:
            greedy = self._while_greedy(buffer, windows)
            batch, relabelled = self._hindsight.read(buffer, greedy, key)
        elif self._first_memory:
            batch = sequence_batch(buffer, windows, n_steps)
        else:
            batch, _ = n_steps(windows)
        return Drawn(batch, windows.slots[:, 0], windows.relative_probability, relabelled)

    def ask_environment(self, steps: Drawn, ask: Ask) -> Drawn:
        if not self._hindsight:
            return steps
        batch, relabelled = self._hindsight.judge(steps.batch, steps.relabelled, ask)
        return steps._replace(batch=batch, relabelled=relabelled)

    def targets(self, steps: Drawn) -> Targets:
        settings = self.settings
        batch = steps.batch._replace(reward=self.reward_normalizer(steps.batch.reward))
        metrics = {}
        if self._hindsight:
            has_new_goal = tf.cast(steps.relabelled.steps.chosen, tf.float32)
            metrics["train/hindsight_share"] = tf.reduce_mean(has_new_goal)
        if not self.prioritized:
            return Targets(batch, metrics)

        def by_update(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(x, [self._updates, x.shape[0] // self._updates, *x.shape[1:]])

        weight = by_update(steps.relative_probability) ** -settings.priority_beta
        weight /= tf.reduce_max(weight, axis=1, keepdims=True)
        minibatches = tf.nest.map_structure(by_update, batch)  # One at a time bounds the memory.
        error = tf.map_fn(
            self._mean_error, minibatches, fn_output_signature=tf.float32, parallel_iterations=1
        )
        priorities = (tf.reshape(error, [-1]) + 1e-6) ** settings.priority_alpha
        weight = tf.repeat(tf.reshape(weight, [-1]), self.sequence_length)
        batch = batch._replace(weight=tf.reshape(weight, batch.weight.shape))
        return Targets(batch, metrics, (steps.slot, priorities))

    def summary(self) -> dict[str, str]:
        if self._hindsight:
            off = f"{section_of(self.config.agent)}.hindsight=false"
            return {"Hindsight": f"on, as the environment has goals ({off} turns it off)"}
        if not (self.settings.hindsight and self.description.goals):
            return {}
        if self.config.network.recurrent:
            return {"Hindsight": "off, as a memory has seen the real goals"}
        if self.config.constraints:
            return {"Hindsight": "off, as the costs of other goals are not known"}
        return {"Hindsight": "off, as it needs a Python environment with `compute_reward`"}

    def _while_greedy(self, buffer: Buffer, windows: Windows) -> Windows:
        """Watkins's cut: what follows a random action says little of the greedy policy."""
        extras = buffer.fields.extras
        if not (isinstance(extras, dict) and "explored" in extras and windows.slots.shape[1] > 1):
            return windows
        next_explored = buffer.gather(extras["explored"], windows.slots[:, 1:])
        return windows.cut_after(tf.pad(next_explored, [[0, 0], [0, 1]]))

    def _mean_error(self, batch: Batch) -> tf.Tensor:
        error = tf.abs(self.td_error(batch.flat()))
        return tf.reduce_mean(tf.reshape(error, [-1, self.sequence_length]), axis=1)
