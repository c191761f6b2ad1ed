"""Closes the gaps that idle rows leave in a rollout.

A row of a batch takes no step while it waits for its reset, or for its turn. Its real steps are
moved together, and the room that is left gets copies of real steps, each cut off like a truncated
episode. So every step that an agent can read is a true one, and no agent has to know of gaps.
"""

import numpy as np
import tensorflow as tf

from rlapp.core.records import Rollout, merge_axes


def close_gaps(rollout: Rollout) -> Rollout:
    """Some step must be real. A row's copies go before its running episode, if that began here."""
    steps, (is_idle, is_first) = rollout.steps, rollout.gaps
    (length, rows), real = is_idle.shape, tf.cast(~is_idle, tf.int32)
    time, number, count = tf.range(length)[:, None], tf.cumsum(real), tf.reduce_sum(real, axis=0)
    last_start, last_end = (
        tf.reduce_max(tf.where(marks & ~is_idle, number, 0), axis=0)
        for marks in (is_first, steps.ended)
    )
    before_gap = tf.where(last_start > last_end, last_start - 1, count)
    is_copy = (time >= before_gap) & (time < before_gap + length - count)

    real_first = tf.argsort(tf.transpose((1 - real) * length + time))  # [B, T]
    place = tf.maximum(tf.where(time < before_gap, time, time - length + count), 0)
    own = tf.transpose(tf.gather(real_first, tf.transpose(place), batch_dims=1)) * rows
    everywhere = tf.argsort(tf.reshape(1 - real, [-1]) * length * rows + tf.range(length * rows))
    copy_number = tf.cumsum(tf.reshape(tf.cast(is_copy, tf.int32), [-1]))
    copied = tf.gather(everywhere, copy_number % tf.maximum(tf.reduce_sum(count), 1))
    source = tf.where(is_copy, tf.reshape(copied, [length, rows]), own + tf.range(rows))

    steps, returns, costs = tf.nest.map_structure(
        lambda x: tf.gather(merge_axes(x), source),
        (steps, rollout.discounted_return, rollout.costs),
    )
    is_cut = (is_copy | tf.pad(is_copy[1:], [[0, 1], [0, 0]])) & ~steps.terminated
    steps = steps._replace(truncated=steps.truncated | is_cut, weight=tf.cast(~is_copy, tf.float32))
    return rollout._replace(steps=steps, discounted_return=returns, costs=costs, gaps=())


class Moves:
    """In a game, a move's outcome may come at a later step, or in a later rollout."""

    def __init__(self) -> None:
        self._latest: list[np.ndarray] = []

    def latest(self, arrays: list[np.ndarray], waits: np.ndarray) -> list[np.ndarray]:
        """Each `[T, B, ...]` array as it was at the row's latest move."""
        length, rows = waits.shape
        times = np.maximum.accumulate(np.where(waits, 0, np.arange(1, length + 1)[:, None]))
        earlier = self._latest or [x[0] for x in arrays]
        whole = (np.concatenate([y[None], x]) for x, y in zip(arrays, earlier, strict=True))
        found = [x[times, np.arange(rows)] for x in whole]
        self._latest = [x[-1].copy() for x in found]
        return found


def restarts_after_steps(restarted: np.ndarray, idle: np.ndarray) -> np.ndarray:
    """Moves each restart back to just after its row's last real step, which it cuts off."""
    moved = np.zeros_like(restarted)
    for t, row in np.argwhere(restarted):
        moved[np.flatnonzero(~idle[:t, row]).max(initial=-1) + 1, row] = True
    return moved
