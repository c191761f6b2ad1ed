"""Discounted returns and advantages over time-major `[T, B]` arrays."""

import tensorflow as tf


def linear_scan(
    x: tf.Tensor, carry_weight: tf.Tensor, initial: tf.Tensor, reverse: bool = False
) -> tf.Tensor:
    """y_t = x_t + carry_weight_t y_(t-1), or y_(t+1) if `reverse`, starting from `initial`."""
    return tf.scan(lambda y, now: now[0] + now[1] * y, (x, carry_weight), initial, reverse=reverse)


def generalized_advantages(
    reward_t: tf.Tensor,
    value_t: tf.Tensor,
    value_tp1: tf.Tensor,
    terminated_t: tf.Tensor,
    truncated_t: tf.Tensor,
    gamma: float,
    trace_decay: float,
) -> tf.Tensor:
    """A_t = delta_t + gamma lambda A_(t+1), with delta_t = r_t + gamma V_(t+1) - V_t.

    `value_tp1` is the value of the true next observation. Termination removes it, truncation
    keeps it, and either cuts the trace.
    """
    delta_t = reward_t + gamma * tf.where(terminated_t, 0.0, value_tp1) - value_t
    carry_weight = tf.where(terminated_t | truncated_t, 0.0, gamma * trace_decay)
    return linear_scan(delta_t, carry_weight, tf.zeros_like(delta_t[0]), reverse=True)


def discounted_returns(
    reward_t: tf.Tensor,
    value_tp1: tf.Tensor,
    terminated_t: tf.Tensor,
    truncated_t: tf.Tensor,
    gamma: float,
) -> tf.Tensor:
    """G_t = r_t + gamma G_(t+1). `value_tp1` stands in after a truncation and the last step."""
    bootstrap_t = tf.where(truncated_t & ~terminated_t, gamma * value_tp1, 0.0)
    carry_weight = tf.where(terminated_t | truncated_t, 0.0, gamma)
    return linear_scan(reward_t + bootstrap_t, carry_weight, value_tp1[-1], reverse=True)


def explained_variance(value: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """1 - Var(target - value) / Var(target): 1 for a perfect critic, 0 for a constant one."""
    return 1.0 - tf.math.reduce_variance(target - value) / tf.math.reduce_variance(target)
