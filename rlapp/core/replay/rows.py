"""Nests of variables that are read and written by the row, outside XLA."""

import numpy as np
import tensorflow as tf

from rlapp.core.records import Nest


def zero_rows(specs: Nest, count: int, resizable: bool = False) -> Nest:
    """A variable of `count` rows for each of a nest of `[B, ...]` tensor specs."""
    return tf.nest.map_structure(
        lambda spec: tf.Variable(
            tf.zeros([count, *spec.shape[1:]], spec.dtype),
            trainable=False,
            shape=[None if resizable else count, *spec.shape[1:]],
        ),
        specs,
    )


def gather(fields: Nest, slots: tf.Tensor) -> Nest:
    """The rows at `slots`, which may have any shape."""
    return tf.nest.map_structure(lambda field: field.sparse_read(slots), fields)


def scatter(fields: Nest, slots: tf.Tensor, values: Nest) -> None:
    """Sets `[N]` rows in place. The `_nd` forms of these ops lack GPU kernels for bool."""
    for field, rows in zip(tf.nest.flatten(fields), tf.nest.flatten(values), strict=True):
        # A GPU takes bool only with int32 indices, which a large field of bytes would outgrow.
        indices = tf.cast(slots, tf.int32) if field.dtype == tf.bool else slots
        field.scatter_update(tf.IndexedSlices(tf.convert_to_tensor(rows), indices))


def without_copy(field: tf.Variable) -> np.ndarray:
    """The variable's own memory. If the array outlives a write, that write makes the copy."""
    return np.asarray(memoryview(field.read_value_no_copy()))


def fill(field: tf.Variable, array: np.ndarray) -> None:
    """Sets the first rows, a piece at a time, since TensorFlow copies what it is given."""
    rows = max(1, 2**24 // max(array[:1].nbytes, 1))
    for start in range(0, len(array), rows):
        piece = array[start : start + rows]
        scatter(field, tf.range(start, start + len(piece), dtype=tf.int64), piece)


def count_bytes(fields: Nest) -> int:
    shapes = ((tf.raw_ops.VariableShape(input=v.handle), v.dtype) for v in tf.nest.flatten(fields))
    return sum(int(np.prod(shape, dtype=np.int64)) * dtype.size for shape, dtype in shapes)
