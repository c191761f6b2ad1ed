"""Means of named scalars, kept on the device until the log asks for them."""

import tensorflow as tf

from rlapp.core.records import Tensors

_MOST_NAMES = 31  # The variable is made before tracing tells the names.


class Averages:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._count_and_sums = tf.Variable(tf.zeros([1 + _MOST_NAMES]), trainable=False)

    def clear(self) -> None:
        self._count_and_sums.assign(tf.zeros_like(self._count_and_sums))

    def add(self, scalars: Tensors) -> None:
        """Adds one value under each name. Every call must give the same names."""
        self._names = list(scalars)
        row = tf.stack([1.0, *scalars.values()])
        self._count_and_sums.assign_add(tf.pad(row, [[0, _MOST_NAMES - len(scalars)]]))

    def means(self) -> Tensors:
        """Of all that was added since `clear`; NaN if nothing was."""
        means = self._count_and_sums[1 : 1 + len(self._names)] / self._count_and_sums[0]
        return dict(zip(self._names, tf.unstack(means), strict=True))
