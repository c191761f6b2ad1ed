"""A fixed-size ring of steps on the device, over any nest of tensors.

Its methods are plain TensorFlow ops, and are never traced inside XLA: there a read beside a
write copies the whole ring, while here a step's cost does not depend on the capacity.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.priorities import SumTree
from rlapp.core.records import Nest, merge_axes
from rlapp.core.state import named_leaves


class Windows(NamedTuple):
    """`N` runs of `L` consecutive steps, each from one environment."""

    slots: tf.Tensor  # [N, L] int64, for `Buffer.gather`
    written: tf.Tensor  # [N, L] bool: false from the write head on
    relative_probability: tf.Tensor  # [N] the chance of this start, over that of a uniform draw


class Buffer:
    """Holds the latest `length` steps of `num_envs` environments, in one variable a field."""

    def __init__(
        self, step_spec: Nest, length: int, prioritized: bool = False, write_length: int = 0
    ) -> None:
        """`step_spec` is a nest of `[B, ...]` tensor specs.

        `write_length`, if it is given, promises that each write has that many steps.
        """
        # If not, a write copies no step, and a checkpoint need not hold any.
        self.outlasts_a_write = write_length != length or prioritized
        self.length = length
        self.num_envs = tf.nest.flatten(step_spec)[0].shape[0]
        self.capacity = length * self.num_envs
        # Step t of environment b lives in slot (t % length) * B + b.
        self.fields = tf.nest.map_structure(
            lambda spec: tf.Variable(
                tf.zeros([self.capacity, *spec.shape[1:]], spec.dtype), trainable=False
            ),
            step_spec,
        )
        self.steps_written = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._priorities = SumTree(self.capacity) if prioritized else None

    @property
    def nbytes(self) -> int:
        return sum(v.shape.num_elements() * v.dtype.size for v in tf.nest.flatten(self.fields))

    def write(self, steps: Nest) -> None:
        """Appends `[T, B, ...]` steps, with `T <= length`, over the oldest."""
        count = tf.nest.flatten(steps)[0].shape[0]
        # Nothing moves until the steps exist: a rollout can fail or be abandoned.
        with tf.control_dependencies(tf.nest.flatten(steps)):
            if not self.outlasts_a_write:
                tf.nest.map_structure(lambda f, x: f.assign(x), self.fields, merge_axes(steps))
            else:
                times = self.steps_written + tf.range(count, dtype=tf.int64)
                slots = tf.reshape(self._slots_at(times), [-1])
                self.scatter(self.fields, slots, merge_axes(steps))
                if self._priorities is not None:
                    self._priorities.add_at_maximum(slots)
            self.steps_written.assign_add(count)

    def latest(self, count: int) -> Nest:
        """The newest `[count, B, ...]` steps, in order."""
        if not self.outlasts_a_write and count == self.length:
            return tf.nest.map_structure(
                lambda field: tf.reshape(field, [count, self.num_envs, *field.shape[1:]]),
                self.fields,
            )
        return self.gather(self.fields, self.latest_slots(count))

    def latest_written(self, count: int) -> tf.Tensor:
        """Which of the newest `[count]` steps have been written."""
        return self.steps_written + tf.range(-count, 0, dtype=tf.int64) >= 0

    def latest_slots(self, count: int) -> tf.Tensor:
        return self._slots_at(self.steps_written + tf.range(-count, 0, dtype=tf.int64))

    def sample(self, key: tf.Tensor, count: int) -> Nest:
        """`[count, ...]` single steps, drawn as `sample_windows` draws its starts."""
        return self.gather(self.fields, self.sample_windows(key, count, 1).slots[:, 0])

    def sample_windows(self, key: tf.Tensor, count: int, length: int) -> Windows:
        """Draws starts uniformly, or by priority if the buffer is prioritised."""
        stored = self._stored()
        uniform = tf.random.stateless_uniform([count], key, dtype=tf.float64)
        if self._priorities is None:
            starts = tf.cast(uniform * tf.cast(stored, tf.float64), tf.int64)
            relative_probability = tf.ones([count])
        else:
            starts, probability = self._priorities.sample(uniform)
            relative_probability = tf.cast(probability * tf.cast(stored, tf.float64), tf.float32)
        offsets = tf.range(length, dtype=tf.int64)
        later_steps = (self.steps_written - 1 - starts // self.num_envs) % self.length
        slots = (starts[:, None] + offsets * self.num_envs) % self.capacity
        return Windows(slots, offsets <= later_steps[:, None], relative_probability)

    @staticmethod
    def gather(fields: Nest, slots: tf.Tensor) -> Nest:
        """The values at `slots` of `fields`, which is `self.fields` or a part of it."""
        return tf.nest.map_structure(lambda field: field.sparse_read(slots), fields)

    @staticmethod
    def scatter(fields: Nest, slots: tf.Tensor, values: Nest) -> None:
        """Sets `[N]` slots in place. The `_nd` forms of these ops lack GPU kernels for bool."""
        for field, rows in zip(tf.nest.flatten(fields), tf.nest.flatten(values), strict=True):
            # A GPU takes bool only with int32 indices, which a large field of bytes would outgrow.
            indices = tf.cast(slots, tf.int32) if field.dtype == tf.bool else slots
            field.scatter_update(tf.IndexedSlices(tf.convert_to_tensor(rows), indices))

    def set_priorities(self, slots: tf.Tensor, priorities: tf.Tensor) -> None:
        assert self._priorities is not None
        self._priorities.set(slots, priorities)

    def snapshot(self) -> dict[str, np.ndarray]:
        """The slots that have been written, and what is needed to go on from them."""
        slots = tf.range(self._stored())
        arrays = named_leaves(self.gather(self.fields, slots), "fields")
        arrays["steps_written"] = self.steps_written
        if self._priorities is not None:
            arrays |= named_leaves(self._priorities.snapshot(slots), "priorities")
        return {name: np.asarray(array.numpy()) for name, array in arrays.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.steps_written.assign(arrays["steps_written"])
        slots = tf.range(self._stored())
        for name, field in named_leaves(self.fields, "fields").items():
            self.scatter(field, slots, arrays[name])
        if self._priorities is not None:
            self._priorities.restore(
                slots, arrays["priorities/values"], arrays["priorities/maximum"]
            )

    def _stored(self) -> tf.Tensor:
        return tf.minimum(self.steps_written, self.length) * self.num_envs

    def _slots_at(self, times: tf.Tensor) -> tf.Tensor:
        envs = tf.range(self.num_envs, dtype=tf.int64)
        return (times % self.length)[:, None] * self.num_envs + envs
