"""A fixed-size ring of steps on the device, over any nest of tensors.

Its methods are plain TensorFlow ops, and are never traced inside XLA: there a read beside a
write copies the whole ring, while here a step's cost does not depend on the capacity.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.records import Nest, Tensors, Transition, merge_axes
from rlapp.core.replay import rows
from rlapp.core.replay.frames import Frames
from rlapp.core.replay.priorities import SumTree
from rlapp.core.state import named_leaves, under
from rlapp.spaces.packing import NO_STACKING, Stacking


class Windows(NamedTuple):
    """`N` runs of `L` consecutive steps, each from one environment."""

    slots: tf.Tensor  # [N, L] int64, for `Buffer.gather`
    written: tf.Tensor  # [N, L] bool: false from the write head on, and after a cut
    relative_probability: tf.Tensor  # [N] the chance of this start, over that of a uniform draw

    @property
    def length(self) -> tf.Tensor:
        """`[N]` int32: how many steps of each count, at least 1."""
        return tf.reduce_sum(tf.cast(self.written, tf.int32), axis=1)

    def slots_at(self, steps: tf.Tensor) -> tf.Tensor:
        """For steps `[M]` or `[N, M]`. Past its length, a window repeats its last real step."""
        return tf.gather(self.slots, tf.minimum(steps, self.length[:, None] - 1), batch_dims=1)

    def cut_after(self, last: tf.Tensor) -> "Windows":
        """Ends each window at its first step for which `[N, L]` `last` is true."""
        earlier = tf.cumsum(tf.cast(last, tf.float32), axis=1, exclusive=True)
        return self._replace(written=self.written & (earlier == 0))


class Shaping(NamedTuple):
    """Terms that are kept beside each reward, and joined with it only as it is read.

    So a bonus fades in old steps too, and their costs get today's penalties.
    """

    shapes: Mapping[str, list[int]]  # Of one step's terms.
    reward_of: Callable[[tf.Tensor, Tensors], tf.Tensor]


class _Shaped:
    """Read as a field is."""

    def __init__(self, reward: tf.Variable, terms: Nest, shaping: Shaping) -> None:
        self._fields, self._shaping = (reward, terms), shaping

    def sparse_read(self, slots: tf.Tensor) -> tf.Tensor:
        return self._shaping.reward_of(*rows.gather(self._fields, slots))


class Buffer:
    """Holds the latest `length` steps of `num_envs` environments, in one variable a field."""

    gather = staticmethod(rows.gather)  # From `self.fields`, or a part of it.

    def __init__(
        self,
        step_spec: Nest,
        length: int,
        prioritized: bool = False,
        write_length: int = 0,
        stacking: Stacking = NO_STACKING,
        tracks_episodes: bool = False,
        shaping: Shaping | None = None,
    ) -> None:
        """`step_spec` is a nest of `[B, ...]` tensor specs. A `Transition` keeps frames once.

        `write_length`, if it is given, promises that each write has that many steps.
        """
        # If not, a write copies no step, and a checkpoint need not hold any.
        self.outlasts_a_write = write_length != length or prioritized or tracks_episodes
        self.length = length
        self.num_envs = tf.nest.flatten(step_spec)[0].shape[0]
        self.capacity = length * self.num_envs
        self.steps_written = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._frames = None
        if self.outlasts_a_write and isinstance(step_spec, Transition):
            self._frames = Frames(step_spec.observation, length, stacking, self.steps_written)
        # Step t of environment b lives in slot (t % length) * B + b.
        self.fields = self._variables = rows.zero_rows(
            self._beside_frames(step_spec), self.capacity
        )
        if self._frames:
            self.fields = self.fields._replace(
                observation=self._frames.view(successor=False),
                next_observation=self._frames.view(successor=True),
            )
        terms = {k: tf.TensorSpec([1, *x]) for k, x in shaping.shapes.items()} if shaping else {}
        self._terms = rows.zero_rows(terms, self.capacity)
        if shaping:
            reward = _Shaped(self.fields.reward, self._terms, shaping)
            self.fields = self.fields._replace(reward=reward)
        self._priorities = SumTree(self.capacity) if prioritized else None
        # Each slot's episode, and in the slot of each episode's number, its latest step's time.
        numbers = [tf.TensorSpec([1], tf.int64)] * 2 * tracks_episodes
        self._episodes = rows.zero_rows(numbers, self.capacity)

    @property
    def own_reward(self) -> tf.Variable:
        """The field of the environment's rewards, without any shaping."""
        return self._variables.reward

    @property
    def nbytes(self) -> int:
        own = rows.count_bytes((self._variables, self._episodes, self._terms))
        return own + (self._frames.nbytes if self._frames else 0)

    def write(self, steps: Nest, terms: Tensors | None = None) -> None:
        """Appends `[T, B, ...]` steps, with `T <= length`, over the oldest."""
        count = tf.nest.flatten(steps)[0].shape[0]
        # Nothing moves until the steps exist: a rollout can fail or be abandoned.
        with tf.control_dependencies(tf.nest.flatten(steps)):
            fields, values = [self._variables], [merge_axes(self._beside_frames(steps))]
            if self._terms:  # Demonstrations have none.
                none = {
                    k: tf.zeros([count * self.num_envs, *x.shape[1:]])
                    for k, x in self._terms.items()
                }
                fields, values = (
                    [*fields, self._terms],
                    [*values, merge_axes(terms) if terms else none],
                )
            if not self.outlasts_a_write:
                tf.nest.map_structure(lambda f, x: f.assign(x), fields, values)
            else:
                times = self.steps_written + tf.range(count, dtype=tf.int64)
                slots = tf.reshape(self._slots_at(times), [-1])
                if self._frames:
                    self._frames.write(steps.observation, steps.next_observation)
                if self._episodes:
                    self._number_episodes(times, steps.ended)
                rows.scatter(fields, slots, values)
                if self._priorities is not None:
                    self._priorities.add_at_maximum(slots)
            self.steps_written.assign_add(count)

    def truncate(self, envs: tf.Tensor) -> None:
        """Marks the newest step as truncated, for the environments of a `[B]` condition."""
        slots = self.latest_slots(1)[0][envs]
        rows.scatter(self.fields.truncated, slots, tf.ones_like(slots, tf.bool))

    def latest(self, count: int) -> Nest:
        """The newest `[count, B, ...]` steps, in order."""
        if not (self.outlasts_a_write or self._terms) and count == self.length:
            return tf.nest.map_structure(
                lambda field: tf.reshape(field, [count, self.num_envs, *field.shape[1:]]),
                self.fields,
            )
        return self.gather(self.fields, self.latest_slots(count))

    def latest_written(self, count: int) -> tf.Tensor:
        """Which of the newest `[count]` steps have been written."""
        return self.steps_written + tf.range(-count, 0, dtype=tf.int64) >= 0

    def latest_slots(self, count: int) -> tf.Tensor:
        return self._slots_at(self.steps_written + tf.range(-count, 0, dtype=tf.int64))

    def sample(self, key: tf.Tensor, count: int) -> Nest:
        """`[count, ...]` single steps, drawn as `sample_windows` draws its starts."""
        return self.gather(self.fields, self.sample_windows(key, count, 1).slots[:, 0])

    def sample_windows(self, key: tf.Tensor, count: int, length: int) -> Windows:
        """Draws starts uniformly, or by priority if the buffer is prioritised."""
        stored = self._stored()
        uniform = tf.random.stateless_uniform([count], key, dtype=tf.float64)
        if self._priorities is None:
            starts = tf.cast(uniform * tf.cast(stored, tf.float64), tf.int64)
            relative_probability = tf.ones([count])
        else:
            starts, probability = self._priorities.sample(uniform)
            relative_probability = tf.cast(probability * tf.cast(stored, tf.float64), tf.float32)
        offsets = tf.range(length, dtype=tf.int64)
        later_steps = (self.steps_written - 1 - starts // self.num_envs) % self.length
        slots = (starts[:, None] + offsets * self.num_envs) % self.capacity
        return Windows(slots, offsets <= later_steps[:, None], relative_probability)

    def sample_later(self, key: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """For each slot, a uniform draw from it and the later steps of its episode."""
        episode, latest = self._episodes
        envs = slots % self.num_envs
        last = latest.sparse_read(episode.sparse_read(slots) % self.length * self.num_envs + envs)
        choices = (last - slots // self.num_envs) % self.length + 1
        uniform = tf.random.stateless_uniform(slots.shape, key, dtype=tf.float64)
        ahead = tf.cast(uniform * tf.cast(choices, tf.float64), tf.int64)
        return (slots + ahead * self.num_envs) % self.capacity

    def set_priorities(self, slots: tf.Tensor, priorities: tf.Tensor) -> None:
        assert self._priorities is not None
        self._priorities.set(slots, priorities)

    def snapshot(self) -> dict[str, np.ndarray]:
        """The slots that have been written, and what is needed to go on from them."""
        slots = tf.range(self._stored())
        arrays = named_leaves(self.gather(self._variables, slots), "fields")
        arrays |= named_leaves(self.gather(self._terms, slots), "terms")
        arrays["steps_written"] = self.steps_written
        if self._priorities is not None:
            arrays |= named_leaves(self._priorities.snapshot(slots), "priorities")
        frames = named_leaves(self._frames.snapshot(), "frames") if self._frames else {}
        return frames | {name: np.asarray(array.numpy()) for name, array in arrays.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.steps_written.assign(arrays["steps_written"])
        for name, field in named_leaves({"fields": self._variables, "terms": self._terms}).items():
            rows.fill(field, arrays[name])
        if self._frames:
            self._frames.restore(under(arrays, "frames"))
        if self._episodes and (written := int(self.steps_written)):
            times = tf.range(max(written - self.length, 0), written, dtype=tf.int64)
            self._number_episodes(times, self._ended(self._slots_at(times)))
        if self._priorities is not None:
            self._priorities.restore(
                tf.range(self._stored()), arrays["priorities/values"], arrays["priorities/maximum"]
            )

    def _beside_frames(self, steps: Nest) -> Nest:
        return steps._replace(observation=(), next_observation=()) if self._frames else steps

    def _ended(self, slots: tf.Tensor) -> tf.Tensor:
        return self.fields.terminated.sparse_read(slots) | self.fields.truncated.sparse_read(slots)

    def _number_episodes(self, times: tf.Tensor, ended: tf.Tensor) -> None:
        """Notes `[T]` times, and which of their `[T, B]` steps `ended`."""
        episode, latest = self._episodes
        before = self._slots_at(times[:1] - 1)
        starts = tf.concat([self._ended(before), ended[:-1]], axis=0)
        numbers = episode.sparse_read(before) + tf.cumsum(tf.cast(starts, tf.int64), axis=0)
        rows.scatter(episode, tf.reshape(self._slots_at(times), [-1]), tf.reshape(numbers, [-1]))
        is_last = ended | (times == times[-1])[:, None]
        homes = numbers % self.length * self.num_envs + tf.range(self.num_envs, dtype=tf.int64)
        rows.scatter(latest, homes[is_last], (times[:, None] + tf.zeros_like(homes))[is_last])

    def _stored(self) -> tf.Tensor:
        return tf.minimum(self.steps_written, self.length) * self.num_envs

    def _slots_at(self, times: tf.Tensor) -> tf.Tensor:
        envs = tf.range(self.num_envs, dtype=tf.int64)
        return (times % self.length)[:, None] * self.num_envs + envs
