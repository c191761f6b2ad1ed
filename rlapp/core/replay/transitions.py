"""Draws n-step transitions from a replay, singly or in sequences (Kapturowski et al., 2019)."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rlapp.core.records import Nest, Tensors, merge_axes
from rlapp.core.replay.buffer import Buffer, Windows

BURN_IN, SEQUENCE_LENGTH = 8, 16  # The steps that only lead up to a sequence, and its own.


class History(NamedTuple):
    """What a `Memory` passes through: the burn-in, a sequence, and the steps of its returns."""

    carry: tf.Tensor  # [N, W, ...] as stored with each step
    observation: Tensors  # [N, W, ...]
    action: Tensors  # [N, W, ...]
    ended: tf.Tensor  # [N, W]
    last: tf.Tensor  # [N, L] int32: where each step's return stops, counted from the burn-in's end
    is_real: tf.Tensor  # [N, L] float32: 0 from the write head on


class Batch(NamedTuple):
    """`N` transitions, each with the target `reward + discount * V(next_observation)`."""

    observation: Tensors
    action: Tensors
    reward: tf.Tensor  # [N] the discounted sum over k <= n steps
    discount: tf.Tensor  # [N] gamma^k, or 0 after a termination
    next_observation: Tensors  # k steps on: the true last one, if the episode ended there
    weight: tf.Tensor  # [N] to multiply a loss by, to make up for priorities
    history: Nest = ()  # With a memory. The other fields are then `[N, L, ...]`, until `flat`.

    def flat(self) -> "Batch":
        """With sequences as single steps."""
        if self.reward.shape.rank == 1:
            return self
        return merge_axes(self._replace(history=()))._replace(history=self.history)

    @property
    def is_real(self) -> tf.Tensor | None:
        """The `weight` of a `Loss`, for a `flat` batch."""
        return merge_axes(self.history.is_real) if self.history else None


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


def sequence_batch(
    buffer: Buffer, windows: Windows, n_steps: Callable[[Windows], tuple[Batch, tf.Tensor]]
) -> Batch:
    """From windows of `BURN_IN + SEQUENCE_LENGTH + n - 1` steps, which may span episodes.

    `n_steps` is as `n_step_batch`, and is given a window of n steps from each step of a sequence.
    """
    fields, (count, length) = buffer.fields, windows.slots.shape
    slots = windows.slots_at(tf.range(length))
    ahead = tf.range(length - BURN_IN - SEQUENCE_LENGTH + 1)
    steps = BURN_IN + tf.range(SEQUENCE_LENGTH)[:, None] + ahead  # [L, n]
    written = tf.gather(windows.written, steps, axis=1)
    from_each, counted = merge_axes((tf.gather(slots, steps, axis=1), written | (ahead == 0)))
    batch, last = tf.nest.map_structure(
        lambda x: tf.reshape(x, [count, SEQUENCE_LENGTH, *x.shape[1:]]),
        n_steps(Windows(from_each, counted, tf.ones([count * SEQUENCE_LENGTH]))),
    )
    last = tf.cast((last - slots[:, :1]) % buffer.capacity // buffer.num_envs, tf.int32)
    history = History(
        buffer.gather(fields.extras["carry"], slots),
        buffer.gather(fields.observation, slots),
        buffer.gather(fields.action, slots),
        tf.logical_or(*buffer.gather((fields.terminated, fields.truncated), slots)),
        tf.maximum(last - BURN_IN, 0),
        tf.cast(written[..., 0], tf.float32),
    )
    return batch._replace(history=history)
