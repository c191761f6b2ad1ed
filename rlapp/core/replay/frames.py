"""A replay's observations, with each frame stored once.

A step keeps only the newest frame of its next observation. Its own observation is the previous
step's next one, and a stack is gathered from the steps before that. Where an episode starts, its
first frame is kept apart, in a store that grows to fit however short the episodes are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.records import Tensors, merge_axes
from rlapp.core.replay import rows
from rlapp.core.state import named_leaves
from rlapp.spaces.packing import Stacking


class Frames:
    def __init__(
        self, spec: dict[str, tf.TensorSpec], length: int, stacking: Stacking, clock: tf.Variable
    ) -> None:
        """`clock` counts the steps that each environment has written. Its owner advances it."""
        self._length, self._stacking, self._clock = length, stacking, clock
        self._num_envs = next(iter(spec.values())).shape[0]
        # The oldest step's stack reaches back this much further than the other fields.
        self._capacity = (length + stacking.depth) * self._num_envs
        frame = {
            name: tf.TensorSpec([1, *x.shape[1 + (name in stacking.leaves) :]], x.dtype)
            for name, x in spec.items()
        }
        marks = {"starts": tf.TensorSpec([1], tf.bool), "started": tf.TensorSpec([1], tf.int64)}
        # `started` counts the starts up to each slot. Start n is in row n of `_firsts`, wrapping.
        self._ring = rows.zero_rows({"next": frame, **marks}, self._capacity)
        self._firsts = rows.zero_rows(frame, self._num_envs, resizable=True)
        self._room = tf.Variable(self._num_envs, dtype=tf.int64, trainable=False)

    @property
    def nbytes(self) -> int:
        return rows.count_bytes((self._ring, self._firsts))

    def view(self, successor: bool) -> "ObservationShim":
        return ObservationShim(self, successor)

    def write(self, observation: Tensors, next_observation: Tensors) -> None:
        """Appends `[T, B, ...]` steps."""
        count, now = tf.nest.flatten(observation)[0].shape[0], tf.identity(self._clock)
        envs = tf.range(self._num_envs, dtype=tf.int64)
        before = self._read_at(now - 1, envs, successor=True, names=tuple(observation))
        # Starts are told by value: a lost life ends an episode, and yet the stack goes on.
        times = now + tf.range(count, dtype=tf.int64)[:, None]
        starts = tf.broadcast_to(times == 0, [count, self._num_envs])
        for name, x in observation.items():
            differs = x != tf.concat([before[name][None], next_observation[name][:-1]], 0)
            starts |= tf.reduce_any(tf.reshape(differs, [count, self._num_envs, -1]), axis=2)
        starts, slots = tf.reshape(starts, [-1]), tf.reshape(self._slot(times, envs), [-1])
        earlier = self._ring["started"].sparse_read(self._slot(now - 1, envs[-1]))
        started = earlier + tf.cumsum(tf.cast(starts, tf.int64))
        written = {"next": self._newest(next_observation), "starts": starts, "started": started}
        rows.scatter(self._ring, slots, written)

        oldest = self._ring["started"].sparse_read((slots[-1] + 1) % self._capacity)
        needed = started[-1] - oldest + 1
        tf.cond(needed > self._room, lambda: self._grow(oldest, needed), lambda: None)
        where = tf.where(starts)[:, 0]
        firsts = {name: tf.gather(x, where) for name, x in self._newest(observation).items()}
        rows.scatter(self._firsts, tf.gather(started, where) % self._room, firsts)

    def read(self, slots: tf.Tensor, successor: bool, names: tuple[str, ...] = ()) -> Tensors:
        """The observations at the buffer's `slots`, or their true successors."""
        newest = self._clock - 1
        times = newest - (newest - slots // self._num_envs) % self._length
        return self._read_at(times, slots % self._num_envs, successor, names or tuple(self._firsts))

    def snapshot(self) -> dict[str, np.ndarray]:
        used = min((int(self._clock) + self._stacking.depth) * self._num_envs, self._capacity)
        ring = tf.nest.map_structure(lambda field: rows.without_copy(field)[:used], self._ring)
        return named_leaves(
            ring | {"first": tf.nest.map_structure(rows.without_copy, self._firsts)}
        )

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, field in named_leaves(self._ring).items():
            rows.fill(field, arrays[name])
        for name, field in named_leaves(self._firsts, "first").items():
            field.assign(arrays[name])
            self._room.assign(len(arrays[name]))

    def _slot(self, times: tf.Tensor, envs: tf.Tensor) -> tf.Tensor:
        return ((times + self._stacking.depth) * self._num_envs + envs) % self._capacity

    def _newest(self, observation: Tensors) -> Tensors:
        """From `[T, B, ...]` observations, their newest frames `[T * B, ...]`."""
        stacked = self._stacking.leaves
        return {k: x[:, -1] if k in stacked else x for k, x in merge_axes(observation).items()}

    def _read_at(
        self, times: tf.Tensor, envs: tf.Tensor, successor: bool, names: tuple[str, ...]
    ) -> Tensors:
        depth, shape = self._stacking.depth, envs.shape
        back = tf.range(depth, dtype=tf.int64)
        # [N, depth]: each step and those before it, newest first.
        recent = self._slot(tf.reshape(times, [-1, 1]) - back, tf.reshape(envs, [-1, 1]))
        starts = tf.cast(self._ring["starts"].sparse_read(recent), tf.int64)
        age = tf.reduce_sum(tf.cast(tf.cumsum(starts, axis=1) == 0, tf.int64), axis=1)
        start = (recent[:, 0] - age * self._num_envs) % self._capacity
        first = self._ring["started"].sparse_read(start) % self._room
        # [N, depth]: the frames, oldest first. Those before the episode are its first frame.
        lag = 0 if successor else 1
        sources = (recent[:, ::-1] - lag * self._num_envs) % self._capacity
        in_ring = back[::-1] + lag <= age[:, None]

        def leaf(name: str) -> tf.Tensor:
            kept = slice(None) if name in self._stacking.leaves else slice(-1, None)
            frames = self._ring["next"][name].sparse_read(sources[:, kept])
            pick = in_ring[:, kept][(..., *[None] * (frames.shape.rank - 2))]
            stack = tf.where(pick, frames, self._firsts[name].sparse_read(first[:, None]))
            return tf.reshape(stack, [*shape, *stack.shape[1 + (kept.start is not None) :]])

        return {name: leaf(name) for name in names}

    def _grow(self, oldest: tf.Tensor, needed: tf.Tensor) -> None:
        room = tf.maximum(needed, tf.minimum(needed + needed // 2, self._capacity + 1))
        numbers = oldest + (tf.range(room) - oldest) % room  # The start that each new row is for.
        for field in self._firsts.values():
            field.assign(field.sparse_read(numbers % self._room))
        self._room.assign(room)


@dataclass(frozen=True)
class ObservationShim:
    """Stands in `Buffer.fields` for a dict of variables, or for one of them."""

    frames: Frames
    successor: bool
    name: str | None = None

    def __getitem__(self, name: str) -> "ObservationShim":
        return replace(self, name=name)

    def sparse_read(self, slots: tf.Tensor) -> Any:
        if self.name is None:
            return self.frames.read(slots, self.successor)
        return self.frames.read(slots, self.successor, (self.name,))[self.name]
