"""AlphaZero's samples: positions from the replay, and their value targets."""

from typing import NamedTuple

import tensorflow as tf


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
