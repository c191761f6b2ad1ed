"""A wide sum tree: draws slots in proportion to their priorities, in logarithmic time."""

import numpy as np
import tensorflow as tf

from rlapp.core.records import Tensors

_FANOUT = 16


class SumTree:
    def __init__(self, capacity: int) -> None:
        # Each level is [nodes, _FANOUT], leaves first; an entry sums one row of the level below.
        self._levels: list[tf.Variable] = []
        while not self._levels or capacity > 1:
            capacity = -(-capacity // _FANOUT)
            zeros = tf.zeros([capacity, _FANOUT], tf.float64)
            self._levels.append(tf.Variable(zeros, trainable=False))
        self._maximum = tf.Variable(1.0, dtype=tf.float64, trainable=False)

    def set(self, slots: tf.Tensor, priorities: tf.Tensor) -> None:
        """Sets `[N]` priorities. A slot that is named twice takes the larger."""
        priorities = tf.cast(priorities, tf.float64)
        priorities = tf.where(tf.math.is_finite(priorities), priorities, self._maximum)
        slots, position = tf.unique(slots)
        values = tf.math.unsorted_segment_max(priorities, position, tf.size(slots))
        self._maximum.assign(tf.maximum(self._maximum, tf.reduce_max(values)))
        for level in self._levels:
            level.scatter_nd_update(_row_and_column(slots), values)
            # Sums are made afresh, not adjusted, so that rounding errors never build up.
            slots, _ = tf.unique(slots // _FANOUT)
            values = tf.cumsum(level.gather_nd(slots[:, None]), axis=1)[:, -1]

    def add_at_maximum(self, slots: tf.Tensor) -> None:
        """New steps take the highest priority yet, so that each is soon seen."""
        self.set(slots, tf.fill(tf.shape(slots), self._maximum))

    def sample(self, uniform: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The slot that each of `[N]` float64 draws from [0, 1) picks, and its probability."""
        total = tf.reduce_sum(self._levels[-1])
        remaining = uniform * total
        slots = tf.zeros_like(uniform, tf.int64)
        for level in reversed(self._levels):
            children = level.gather_nd(slots[:, None])  # [N, _FANOUT]
            before = tf.cumsum(children, axis=1, exclusive=True)
            # The last child that is reached and not empty: rounding cannot pick an empty slot.
            reached = (before <= remaining[:, None]) & (children > 0)
            child = tf.reduce_max(tf.cast(reached, tf.int64) * np.arange(_FANOUT), axis=1)
            remaining -= tf.gather(before, child, batch_dims=1)
            slots = slots * _FANOUT + child
        return slots, tf.gather(children, child, batch_dims=1) / total

    def snapshot(self, slots: tf.Tensor) -> Tensors:
        values = self._levels[0].gather_nd(_row_and_column(slots))
        return {"values": values, "maximum": tf.identity(self._maximum)}

    def restore(self, slots: tf.Tensor, values: np.ndarray, maximum: np.ndarray) -> None:
        self.set(slots, values)
        self._maximum.assign(maximum)


def _row_and_column(slots: tf.Tensor) -> tf.Tensor:
    return tf.stack([slots // _FANOUT, slots % _FANOUT], axis=1)
