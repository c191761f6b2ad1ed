"""Draws n-step transitions from a replay."""

from typing import NamedTuple

import tensorflow as tf

from rlapp.core.records import Tensors
from rlapp.core.replay.buffer import Buffer, Windows


class Batch(NamedTuple):
    """`N` transitions, each with the target `reward + discount * V(next_observation)`."""

    observation: Tensors
    action: Tensors
    reward: tf.Tensor  # [N] the discounted sum over k <= n steps
    discount: tf.Tensor  # [N] gamma^k, or 0 after a termination
    next_observation: Tensors  # k steps on: the true last one, if the episode ended there
    weight: tf.Tensor  # [N] to multiply a loss by, to make up for priorities


def n_step_batch(buffer: Buffer, windows: Windows, gamma: float) -> tuple[Batch, tf.Tensor]:
    """Each window, as far as its episode and `written` go. Also the `[N]` slots where they stop."""
    fields, slots = buffer.fields, windows.slots
    reward, terminated, truncated = buffer.gather(
        (fields.reward, fields.terminated, fields.truncated), slots
    )
    windows = windows.cut_after(terminated | truncated)
    counts, steps = windows.written, tf.cast(windows.length, tf.int64)
    discounts = gamma ** tf.range(slots.shape[1], dtype=tf.float32)
    last = (slots[:, 0] + (steps - 1) * buffer.num_envs) % buffer.capacity
    is_terminal = tf.reduce_any(counts & terminated, axis=1)
    batch = Batch(
        observation=buffer.gather(fields.observation, slots[:, 0]),
        action=buffer.gather(fields.action, slots[:, 0]),
        reward=tf.reduce_sum(tf.where(counts, discounts * reward, 0.0), axis=1),
        discount=tf.where(is_terminal, 0.0, gamma ** tf.cast(steps, tf.float32)),
        next_observation=buffer.gather(fields.next_observation, last),
        weight=tf.ones(slots.shape[:1]),
    )
    return batch, last
