"""Targets for unrolled windows: n-step values, absorbing states and masks.

A window starts at state 0; its step j leads from state j to state j + 1. `K` is the number of
unrolled steps, and `W` the window's length.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Span(NamedTuple):
    """How much of each window is one episode that the buffer holds."""

    length: tf.Tensor  # [N] int32: real steps, at least 1
    terminal: tf.Tensor  # [N] bool: whether the last of them terminated the episode


class Masks(NamedTuple):
    """Which predictions at states 0..K are trained, `[N, K + 1]` float32."""

    policy: tf.Tensor
    value: tf.Tensor
    reward: tf.Tensor  # Of the step into the state, so never at state 0.
    observed: tf.Tensor  # States after 0 whose real observation is known.


def bootstrap_states(span: Span, unroll_steps: int, target_steps: int) -> tf.Tensor:
    """The state `[N, K + 1]` from which each value target bootstraps: n later, or the last."""
    return tf.minimum(tf.range(unroll_steps + 1) + target_steps, span.length[:, None])


def value_targets(
    reward: tf.Tensor,
    bootstrap_value: tf.Tensor,
    turn_passes: tf.Tensor,
    span: Span,
    target_steps: int,
    discount: float,
) -> tf.Tensor:
    """z_k = sum_(j<m) discount^j r_(k+j) + discount^m V(state k + m), with m <= n real steps.

    `reward` and `turn_passes` are `[N, W]`; `bootstrap_value` is `[N, K + 1]`, at
    `bootstrap_states`. A term is negated if it is not that of the player to move at state k.
    """
    side = tf.math.cumprod(tf.where(turn_passes, -1.0, 1.0), axis=1, exclusive=True)
    window, states = reward.shape[1], bootstrap_value.shape[1]
    delay = np.arange(window)[:, None] - np.arange(states)  # [W, K + 1]
    counted = (delay >= 0) & (delay < target_steps)
    weights = np.where(counted, float(discount) ** np.maximum(delay, 0), 0.0).astype(np.float32)
    powers = (float(discount) ** np.arange(target_steps + 1)).astype(np.float32)

    end = bootstrap_states(span, states - 1, target_steps)
    absorbed = span.terminal[:, None] & (end == span.length[:, None])
    bootstrap_weight = tf.gather(powers, tf.maximum(end - tf.range(states), 0))
    bootstrap_weight *= tf.gather(side, end, batch_dims=1)
    bootstrap = tf.where(absorbed, 0.0, bootstrap_weight * bootstrap_value)
    return side[:, :states] * ((side * real_rewards(reward, span)) @ weights + bootstrap)


def real_rewards(reward: tf.Tensor, span: Span) -> tf.Tensor:
    """`[N, W]` rewards, with 0 after the span."""
    return tf.where(tf.range(reward.shape[1]) < span.length[:, None], reward, 0.0)


def loss_masks(span: Span, unroll_steps: int) -> Masks:
    """After termination, value and reward go on being trained, to 0. After a cut, nothing is."""
    state = tf.range(unroll_steps + 1)
    length, terminal = span.length[:, None], span.terminal[:, None]
    acted, reached = state < length, state <= length
    masks = (acted, acted | terminal, (reached | terminal) & (state > 0), reached & (state > 0))
    return Masks(*(tf.cast(mask, tf.float32) for mask in masks))
