"""Means of named scalars over an update, kept on the device until the log asks for them."""

from collections import defaultdict
from collections.abc import Iterator

import tensorflow as tf

from rlapp.core.records import Tensors
from rlapp.core.tensorflow_private import zeros_variable


class Averages:
    def __init__(self, device: str) -> None:
        self._device = device
        # By their names: a count and then their sums, for this update and for the last.
        self._rows: dict[tuple[str, ...], tuple[tf.Variable, tf.Variable]] = {}

    def add(self, scalars: Tensors) -> None:
        names = tuple(scalars)
        if names not in self._rows:  # Only tracing tells the names.
            running, latest = (zeros_variable(1 + len(names), self._device) for _ in range(2))
            self._rows[names] = running, latest
        values = [tf.cast(value, tf.float32) for value in scalars.values()]
        self._rows[names][0].assign_add(tf.stack([1.0, *values]))

    def end_update(self) -> None:
        """A stage that did not run in this update keeps its earlier values."""
        for running, latest in self._rows.values():
            latest.assign(tf.where(running[0] > 0, running, latest))
            running.assign(tf.zeros_like(running))

    def latest(self) -> tf.Tensor:
        """One vector, for `means`."""
        return tf.concat([latest for _, latest in self._rows.values()], axis=0)

    def means(self, values: Iterator[float]) -> dict[str, float]:
        """Leaves out the names under which nothing has been added yet."""
        totals, counts = defaultdict[str, float](float), defaultdict[str, float](float)
        for names in self._rows:
            count = next(values)
            for name in names:
                totals[name] += next(values)
                counts[name] += count
        return {name: totals[name] / count for name, count in counts.items() if count}
