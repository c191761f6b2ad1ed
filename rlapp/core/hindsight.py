"""Hindsight replay (Andrychowicz et al., 2017): learns as if what was achieved had been meant."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.buffer import Buffer, Windows
from rlapp.core.environment import Ask
from rlapp.core.goal_rewards import judge_goals
from rlapp.core.randomness import subkey
from rlapp.core.records import where_rows
from rlapp.core.spaces import EnvDescription
from rlapp.core.transitions import Batch, n_step_batch

_RELABELLED_SHARE = 0.8


class Relabelled(NamedTuple):
    chosen: tf.Tensor  # [N] bool: whether the sample has another goal than its own
    last_reward: tf.Tensor  # [N] what its last step paid, under its own goal
    mismatch: tf.Tensor  # The share of the others for which `compute_reward` says otherwise.


class Hindsight:
    def __init__(self, description: EnvDescription, config: Config) -> None:
        self._goals = description.goals
        self._config = config
        self._gamma = config.agent_settings.gamma

    def read(self, buffer: Buffer, windows: Windows, key: tf.Tensor) -> tuple[Batch, Relabelled]:
        """Four samples in five take a goal that was achieved later in their episode."""
        count, length = windows.slots.shape
        chosen = tf.random.stateless_uniform([count], subkey(key, "chosen")) < _RELABELLED_SHARE
        # These take one step, since the steps after it were aimed at another goal.
        written = windows.written & (~chosen[:, None] | (tf.range(length) == 0))
        batch, last = n_step_batch(buffer, windows._replace(written=written), self._gamma)
        later = buffer.sample_later(subkey(key, "later"), windows.slots[:, 0])
        observations = [dict(batch.observation), dict(batch.next_observation)]
        for achieved, desired in self._goals:
            goal = buffer.gather(buffer.fields.next_observation[achieved.name], later)
            goal = goal[:, -1:] if self._config.frame_stack > 1 else goal  # For every frame.
            for observation in observations:
                own = observation[desired.name]
                observation[desired.name] = where_rows(chosen, tf.cast(goal, own.dtype), own)
        batch = batch._replace(observation=observations[0], next_observation=observations[1])
        return batch, Relabelled(chosen, buffer.gather(buffer.fields.reward, last), tf.zeros([]))

    def judge(self, batch: Batch, relabelled: Relabelled, ask: Ask) -> tuple[Batch, Relabelled]:
        """Has the environment say what those samples' rewards are, and whether they terminate."""
        chosen, last_reward, _ = relabelled
        goals = [
            batch.next_observation[x.name] for side in zip(*self._goals, strict=True) for x in side
        ]
        goals = [x[:, -1] for x in goals] if self._config.frame_stack > 1 else goals
        reward, terminated = ask(judge_goals, goals, [(chosen.shape, np.float32)] * 2)
        reward = tf.sign(reward) if self._config.clip_rewards else reward
        rejudged = chosen & ~tf.math.is_nan(terminated)
        batch = batch._replace(
            reward=tf.where(chosen, reward, batch.reward),
            discount=tf.where(
                rejudged, tf.where(terminated != 0, 0.0, self._gamma), batch.discount
            ),
        )
        differs = tf.abs(reward - last_reward) > 1e-3 * tf.abs(last_reward) + 1e-6
        wrong, real = (tf.reduce_sum(tf.cast(x & ~chosen, tf.float32)) for x in (differs, True))
        return batch, relabelled._replace(mismatch=tf.math.divide_no_nan(wrong, real))
