"""Fills the gaps that idle rows leave in a rollout.

A row of a batch takes no step while it waits for its reset, or for its teammates to finish. Each
such gap gets a copy of what an active row did meanwhile, cut off like a truncated episode. So every
step that an agent can read is a true one, and no agent has to know of gaps.
"""

import tensorflow as tf

from rlapp.core.records import Nest, Transition


def fill_gaps(steps: Transition, beside: Nest, idle: tf.Tensor) -> tuple[Transition, Nest]:
    """All are `[T, B, ...]`. At each time, some row is not `idle`."""
    count = idle.shape[1]
    rows, flags = tf.range(count)[None], tf.cast(idle, tf.int32)
    active_first = tf.argsort(flags * count + rows, axis=1)
    active = count - tf.reduce_sum(flags, axis=1, keepdims=True)
    source = tf.where(idle, tf.gather(active_first, rows % active, batch_dims=1), rows)
    steps, beside = tf.nest.map_structure(
        lambda x: tf.gather(x, source, batch_dims=1), (steps, beside)
    )
    last_of_its_source = tf.concat([source[:-1] != source[1:], tf.ones([1, count], tf.bool)], 0)
    truncated = steps.truncated | (idle & last_of_its_source)
    return steps._replace(truncated=truncated, weight=tf.cast(~idle, tf.float32)), beside
