"""Returns, lengths and successes of training episodes, kept on the device."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.metrics.info_numbers import NOT_COUNTED
from rlapp.core.returns import linear_scan

_RECENT_EPISODES = 100


class Tallies(NamedTuple):
    """Sums `[T, B]` over each step's episode so far, that step included."""

    raw_return: tf.Tensor
    length: tf.Tensor
    discounted_return: tf.Tensor


class EpisodeTracker:
    def __init__(self, num_envs: int, gamma: float) -> None:
        self._decay = (1.0, 1.0, gamma)
        self._running = tf.Variable(tf.zeros([num_envs, 3]), trainable=False)  # as `Tallies`
        # Return, length and success of the latest episodes; NaN where there is none.
        self._recent = tf.Variable(tf.fill([_RECENT_EPISODES, 3], np.nan), trainable=False)
        self._last_word = tf.Variable(tf.fill([num_envs], np.nan), trainable=False)  # On success.

    def tally(
        self, raw_reward: tf.Tensor, reward: tf.Tensor, ended: tf.Tensor, idle: tf.Tensor | None
    ) -> Tallies:
        increments, decay = tf.stack([raw_reward, tf.ones_like(reward), reward], -1), self._decay
        if idle is not None:
            increments = tf.where(idle[..., None], 0.0, increments)
            decay = tf.where(idle[..., None], 1.0, decay)
        starts = tf.concat([tf.zeros_like(ended[:1]), ended[:-1]], axis=0)
        carry_weight = tf.where(starts[..., None], 0.0, decay)
        sums = linear_scan(increments, carry_weight, tf.identity(self._running))
        self._running.assign(tf.where(ended[-1, :, None], 0.0, sums[-1]))
        return Tallies(*tf.unstack(sums, axis=-1))

    def last_words(self, success: tf.Tensor, ended: tf.Tensor) -> tf.Tensor:
        """`[T, B]`: the latest `success` of each step's episode so far that is not NaN."""

        def step(before: Any, now: Any) -> Any:
            word = tf.where(tf.math.is_nan(now[0]), before[1], now[0])
            return word, tf.where(now[1], np.nan, word)

        words, carried = tf.scan(step, (success, ended), (tf.identity(self._last_word),) * 2)
        self._last_word.assign(carried[-1])
        return words

    def record(self, tallies: Tallies, success: tf.Tensor, ended: tf.Tensor) -> None:
        episodes = tf.stack([tallies.raw_return, tallies.length, success], axis=-1)
        recent = tf.concat([self._recent, tf.gather_nd(episodes, tf.where(ended))], axis=0)
        # Many environments mention success only when it happens. Once one has, silence is failure.
        is_silent = tf.math.is_nan(recent) & ~tf.math.is_nan(recent[:, :1])
        recent = tf.where(is_silent & tf.reduce_any(recent[:, 2] >= 0), 0.0, recent)
        self._recent.assign(recent[-_RECENT_EPISODES:])

    def forget(self, restarted: tf.Tensor) -> None:
        self._running.assign(tf.where(restarted[:, None], 0.0, self._running))
        self._last_word.assign(tf.where(restarted, np.nan, self._last_word))

    def recent_sums(self) -> tf.Tensor:
        """`[2, 3]`: the sums, then the counts, of the latest returns, lengths and successes."""
        known = ~tf.math.is_nan(self._recent) & (self._recent != [np.nan, np.nan, NOT_COUNTED])
        terms = tf.stack([tf.where(known, self._recent, 0.0), tf.cast(known, tf.float32)])
        return tf.reduce_sum(tf.cast(terms, tf.float64), axis=1)

    def state(self) -> dict[str, tf.Variable]:
        return {"running": self._running, "recent": self._recent}
