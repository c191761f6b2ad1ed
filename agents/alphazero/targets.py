"""AlphaZero's samples: positions from the replay, their value targets, and their mirror images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.parts import MASK, Symmetry, Tensors


class Trace(NamedTuple):
    """The `[N, W]` steps from each position on."""

    reward: tf.Tensor
    discount: tf.Tensor  # 0 at a termination, and negative where the turn passes
    value: tf.Tensor  # as searched
    continues: tf.Tensor  # bool: whether what followed is known, and tells the position's worth


def lambda_returns(trace: Trace, decay: float) -> tf.Tensor:
    """G_t = (1 - l) V_t + l (r_t + d_t G_t+1), with l = 0 where the trace stops. At t = 0."""
    share = decay * tf.cast(trace.continues, tf.float32)
    weights = tf.math.cumprod(share * trace.discount, axis=1, exclusive=True)
    return tf.reduce_sum(weights * ((1 - share) * trace.value + share * trace.reward), axis=1)


def mirrored(
    observation: Tensors, policy: tf.Tensor, symmetries: Sequence[Symmetry], key: tf.Tensor
) -> tuple[Tensors, tf.Tensor]:
    """Each of `N` samples as it is or as one of its images, at random."""
    count = policy.shape[0]
    drawn = tf.random.stateless_uniform([count], key, 0, len(symmetries) + 1, tf.int32)
    cells, actions = (
        tf.gather(np.stack([np.sort(orders[0]), *orders]), drawn)
        for orders in zip(*symmetries, strict=True)
    )

    def reorder(x: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.gather(tf.reshape(x, [count, -1]), order, batch_dims=1), x.shape)

    images = {
        name: reorder(x, actions if name == MASK else cells) for name, x in observation.items()
    }
    return images, reorder(policy, actions)
