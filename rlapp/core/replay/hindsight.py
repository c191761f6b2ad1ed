"""Hindsight replay (Andrychowicz et al., 2017): learns as if what was achieved had been meant."""

from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.environment import Ask
from rlapp.core.randomness import subkey
from rlapp.core.records import where_rows
from rlapp.core.replay.buffer import Buffer, Windows
from rlapp.core.replay.goal_rewards import Replayed, relabel
from rlapp.core.replay.transitions import Batch, n_step_batch
from rlapp.spaces.description import EnvDescription

_RELABELLED_SHARE = 0.8


class Relabelled(NamedTuple):
    steps: Replayed  # The last step of each sample.
    goals: list[list[tf.Tensor]]  # The five that `relabel` takes, each `[N, ...]` leaf by leaf.


class Hindsight:
    def __init__(self, description: EnvDescription, config: Config) -> None:
        self._achieved, self._desired = (
            [leaf.name for leaf in side] for side in zip(*description.goals, strict=True)
        )
        self._config = config
        self._gamma = config.agent_settings.gamma

    def read(self, buffer: Buffer, windows: Windows, key: tf.Tensor) -> tuple[Batch, Relabelled]:
        """For four samples in five, draws a goal that was achieved later in their episode."""
        fields, count = buffer.fields, windows.slots.shape[0]
        chosen = tf.random.stateless_uniform([count], subkey(key, "chosen")) < _RELABELLED_SHARE
        # These take one step, since the steps after it were aimed at another goal.
        windows = windows.cut_after(chosen[:, None] & windows.written)
        batch, last = n_step_batch(buffer, windows, self._gamma)
        later = buffer.sample_later(subkey(key, "later"), windows.slots[:, 0])
        reward, terminated, action = buffer.gather(
            (buffer.own_reward, fields.terminated, fields.action), last
        )
        actions = (action.get(kind, tf.zeros([count, 0])) for kind in ("discrete", "continuous"))
        sides = (self._achieved, self._desired)
        goals = [
            *([buffer.gather(fields.observation[x], last) for x in side] for side in sides),
            *([batch.next_observation[x] for x in side] for side in sides),
            [buffer.gather(fields.next_observation[x], later) for x in self._achieved],
        ]
        if self._config.frame_stack > 1:
            goals = tf.nest.map_structure(lambda x: x[:, -1], goals)
        return batch, Relabelled(Replayed(last, chosen, reward, terminated, *actions), goals)

    def judge(self, batch: Batch, relabelled: Relabelled, ask: Ask) -> tuple[Batch, Relabelled]:
        """Gives the chosen samples their new goals, if the environment can say what those pay."""
        question = partial(relabel, clips_rewards=self._config.clip_rewards)
        answers = [(batch.reward.shape, dtype) for dtype in (np.bool_, np.float32, np.bool_)]
        taken, reward, terminated = ask(question, tf.nest.flatten(relabelled), answers)
        observations = [dict(batch.observation), dict(batch.next_observation)]
        for name, goal in zip(self._desired, relabelled.goals[-1], strict=True):
            goal = goal[:, None] if self._config.frame_stack > 1 else goal  # For every frame.
            for observation in observations:
                own = observation[name]
                observation[name] = where_rows(taken, tf.cast(goal, own.dtype), own)
        batch = batch._replace(
            observation=observations[0],
            next_observation=observations[1],
            reward=tf.where(taken, reward, batch.reward),
            discount=tf.where(taken, tf.where(terminated, 0.0, self._gamma), batch.discount),
        )
        return batch, relabelled._replace(steps=relabelled.steps._replace(chosen=taken))
