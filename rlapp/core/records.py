"""The records that pass between the collector, the buffer and agents.

Shapes: `T` steps of a rollout, `B` environments or samples, `A` discrete choices.
"""

from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

Nest: TypeAlias = Any  # Tensors in dicts and tuples, to any depth.
Tensors: TypeAlias = dict[str, tf.Tensor]


class Decision(NamedTuple):
    """What an agent returns for a batch of observations."""

    action: Tensors  # [B, ...] in the agent's units: see `actions.py`
    carry: Nest = ()  # [B, ...] for the episode's next step, such as a recurrent state
    extras: Nest = ()  # [B, ...] whatever the agent wants back when it learns


class Transition(NamedTuple):
    """One recorded step. A rollout stacks these as `[T, B, ...]`."""

    observation: Tensors
    action: Tensors  # as the agent decided it
    reward: tf.Tensor
    next_observation: Tensors  # the true successor, also at an episode's end
    terminated: tf.Tensor
    truncated: tf.Tensor
    extras: Nest
    # Only where rows may be idle: 0 if this is a copy that fills such a gap (`gaps.py`), else 1.
    weight: Nest = ()
    # Only if `description.names_turns`: whether the one who moved is to move again.
    moves_again: Nest = ()

    @property
    def ended(self) -> tf.Tensor:
        return self.terminated | self.truncated


def merge_axes(nest: Nest) -> Nest:
    """Every `[M, N, ...]` tensor of `nest` as `[M * N, ...]`."""
    return tf.nest.map_structure(
        lambda x: tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]]), nest
    )


def repeated(nest: Nest, count: int) -> Nest:
    """Every tensor of `nest` as a batch of `count` copies."""
    return tf.nest.map_structure(lambda x: tf.repeat(tf.expand_dims(x, 0), count, axis=0), nest)


def where_rows(condition: tf.Tensor, chosen: Nest, otherwise: Nest) -> Nest:
    """Row by row, from two nests of `[B, ...]` tensors, given a `[B]` condition."""
    return tf.nest.map_structure(
        lambda x, y: tf.where(tf.reshape(condition, [-1] + [1] * (y.shape.rank - 1)), x, y),
        chosen,
        otherwise,
    )
