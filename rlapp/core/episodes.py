"""Returns, lengths and successes of training episodes, kept on the device."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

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

    def tally(self, raw_reward: tf.Tensor, reward: tf.Tensor, ended: tf.Tensor) -> Tallies:
        increments = tf.stack([raw_reward, tf.ones_like(reward), reward], axis=-1)
        starts = tf.concat([tf.zeros_like(ended[:1]), ended[:-1]], axis=0)
        carry_weight = tf.where(starts[..., None], 0.0, self._decay)
        sums = linear_scan(increments, carry_weight, tf.identity(self._running))
        self._running.assign(tf.where(ended[-1, :, None], 0.0, sums[-1]))
        return Tallies(*tf.unstack(sums, axis=-1))

    def record(self, tallies: Tallies, success: tf.Tensor, ended: tf.Tensor) -> None:
        episodes = tf.stack([tallies.raw_return, tallies.length, success], axis=-1)
        finished = tf.gather_nd(episodes, tf.where(ended))
        self._recent.assign(tf.concat([self._recent, finished], axis=0)[-_RECENT_EPISODES:])

    def forget(self, restarted: tf.Tensor) -> None:
        self._running.assign(tf.where(restarted[:, None], 0.0, self._running))

    def recent_sums(self) -> tf.Tensor:
        """`[2, 3]`: the sums, then the counts, of the latest returns, lengths and successes."""
        known = ~tf.math.is_nan(self._recent)
        terms = tf.stack([tf.where(known, self._recent, 0.0), tf.cast(known, tf.float32)])
        return tf.reduce_sum(tf.cast(terms, tf.float64), axis=1)

    def state(self) -> dict[str, tf.Variable]:
        return {"running": self._running, "recent": self._recent}
