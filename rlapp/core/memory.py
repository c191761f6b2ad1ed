"""An encoder that remembers, if `network.recurrent` asks for that, and else only encodes."""

import math
from collections.abc import Callable

import keras
import tensorflow as tf

from rlapp.configs.schema import NetworkSettings
from rlapp.core.networks.distributions import PolicyHead
from rlapp.core.networks.sets import last_columns
from rlapp.core.networks.subnetwork import Forward, SubNetwork, chain
from rlapp.core.records import Demonstration, Nest, Tensors, Transition, merge_axes, repeated
from rlapp.core.replay.transitions import BURN_IN, Batch
from rlapp.spaces.description import EnvDescription


class Memory:
    """Features are the encoded observation, then any last action, then the GRU's state.

    The carry is that state, and then the last action. Learning needs it among the `extras`.
    """

    def __init__(
        self,
        encode: Callable[[Tensors], tf.Tensor],
        network: SubNetwork,
        description: EnvDescription,
        settings: NetworkSettings,
        sees_actions: bool,
        without_rows: Forward,
    ) -> None:
        head = PolicyHead(description)
        self._encode, self._code = encode, head.code
        self.size = settings.memory_size if settings.recurrent else 0
        self._action_size = head.output_size if sees_actions else 0
        if self.size:
            self._input = chain(without_rows, network.dense("memory_input", self.size, "tanh"))
            self._cell = network.add("memory", _gru_cell(network, self.size))

    def initial_carry(self) -> Nest:
        return tf.zeros([self.size + self._action_size]) if self.size else ()

    def __call__(self, observation: Tensors, carry: Nest = ()) -> tf.Tensor:
        """The features `[B, F]` of one step. Without a `carry`, it is an episode's first."""
        seen = self._encode(observation)
        if not self.size:
            return seen
        carry = carry if tf.is_tensor(carry) else repeated(self.initial_carry(), seen.shape[0])
        if self._action_size:
            seen = tf.concat([seen, carry[:, self.size :]], axis=-1)
        return tf.concat([seen, self._recur(self._input(seen), carry[:, : self.size])], axis=-1)

    def carry_after(self, features: tf.Tensor, action: Tensors) -> Nest:
        if not self.size:
            return ()
        state = last_columns(features, self.size)
        return tf.concat([state, self._code(action)], axis=-1) if self._action_size else state

    def extras(self, carry: Nest, next_carry: Nest = None) -> Tensors:
        """What `act` must store. Only `next_values` needs the next carry."""
        kept = {"carry": carry} | ({} if next_carry is None else {"next_carry": next_carry})
        return kept if self.size else {}

    # Learning from the latest rollout.

    def cut(self, samples: Tensors, rollout: Transition, minibatches: int = 1) -> Tensors:
        """`[T, B, ...]` samples as single steps, or as the longest sequences that fill equal
        minibatches. They must hold the `observation` and the `action`.
        """
        if not self.size:
            return merge_axes(samples)
        steps, envs = rollout.reward.shape
        pieces = minibatches // math.gcd(envs, minibatches)

        def as_sequences(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(_swapped(x), [envs * pieces, steps // pieces, *x.shape[2:]])

        samples = samples | {"carry": rollout.extras["carry"], "ended": rollout.ended}
        return tf.nest.map_structure(as_sequences, samples)

    def of_samples(self, batch: Tensors) -> tuple[tf.Tensor, Tensors]:
        """For a minibatch of what `cut` gave: its features `[N, F]`, and it as `[N, ...]` steps."""
        if not self.size:
            return self(batch["observation"]), batch
        sequences = (batch["observation"], batch["action"], batch["ended"])
        return merge_axes(self._unroll(*sequences, batch["carry"])), merge_axes(batch)

    def next_values(
        self,
        rollout: Transition,
        value_t: tf.Tensor,
        value_of: Callable[[tf.Tensor, Tensors], tf.Tensor],
    ) -> tf.Tensor:
        """The values `[T, B]` of the true successors, given those of the steps themselves.

        `value_of` takes features and their observation.
        """

        # The successor's value is the next row's, except at a truncation and in the last row.
        def fill_row(pending: tf.Tensor, value_tp1: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            t = tf.argmax(tf.cast(pending, tf.int32), output_type=tf.int32)
            observation = tf.nest.map_structure(lambda x: x[t], rollout.next_observation)
            carry = rollout.extras["next_carry"][t] if self.size else ()
            row = value_of(self(observation, carry), observation)
            is_row = tf.range(pending.shape[0]) == t
            return pending & ~is_row, tf.where(is_row[:, None], row, value_tp1)

        pending = tf.concat([tf.reduce_any(rollout.truncated[:-1], axis=1), [True]], axis=0)
        return tf.while_loop(
            lambda pending, _: tf.reduce_any(pending),
            fill_row,
            (pending, tf.concat([value_t[1:], value_t[:1]], axis=0)),
        )[1]

    # Learning from a replay, and from demonstrations.

    def of_batch(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """The features `[N, F]` of a `flat` batch's observations, and of its next ones."""
        if not self.size:
            return self(batch.observation), self(batch.next_observation)
        history = batch.history

        def part(steps: slice) -> tuple[Tensors, Tensors, tf.Tensor, tf.Tensor]:
            whole = (history.observation, history.action, history.ended, history.carry)
            return tf.nest.map_structure(lambda x: x[:, steps], whole)

        before, rest = part(slice(BURN_IN)), part(slice(BURN_IN, None))
        # The stored carry is of older weights, so the first steps only bring it up to date.
        carry = self.carry_after(self._unroll(*before), before[1])[:, -1:]
        carry = tf.stop_gradient(tf.where(before[2][:, -1:, None], rest[3][:, :1], carry))
        features = self._unroll(*rest[:3], tf.concat([carry, rest[3][:, 1:]], axis=1))
        after = tf.gather(self.carry_after(features, rest[1]), history.last, batch_dims=1)
        following = self(batch.next_observation, merge_axes(after))
        return merge_axes(features[:, : history.last.shape[1]]), following

    def of_demonstration(self, batch: Demonstration) -> tuple[tf.Tensor, Demonstration]:
        """Its features `[N, F]`, and it as `[N, ...]` steps."""
        if not self.size:
            return self(batch.observation), batch
        carry = self.initial_carry() + tf.zeros_like(batch.reward)[..., None]
        features = self._unroll(batch.observation, batch.action, batch.terminated, carry)
        return merge_axes(features), merge_axes(batch)

    def _unroll(
        self, observation: Tensors, action: Tensors, ended: tf.Tensor, carry: tf.Tensor
    ) -> tf.Tensor:
        """The features `[B, L, F]` of `[B, L]` sequences.

        Each step's stored `carry` is taken up at the first, and after an end. That may be a cut in
        an episode which goes on.
        """
        starts = tf.pad(ended[:, :-1], [[0, 0], [1, 0]], constant_values=True)[..., None]
        seen = self._encode(merge_axes(observation))
        seen = tf.reshape(seen, [*ended.shape, seen.shape[-1]])
        if self._action_size:
            last = tf.pad(self._code(action)[:, :-1], [[0, 0], [1, 0], [0, 0]])
            seen = tf.concat([seen, tf.where(starts, carry[..., self.size :], last)], axis=-1)
        states = tf.scan(
            lambda state, now: self._recur(now[0], tf.where(now[1], now[2], state)),
            tuple(map(_swapped, (self._input(seen), starts, carry[..., : self.size]))),
            carry[:, 0, : self.size],
        )
        return tf.concat([seen, _swapped(states)], axis=-1)

    def _recur(self, inputs: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._cell(inputs, [state])[0], tf.float32)


def _swapped(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])


def _gru_cell(network: SubNetwork, size: int) -> keras.Layer:
    def keep_state_at_first(shape: tuple[int, ...], dtype: str | None = None) -> tf.Tensor:
        # A positive update gate lets a cue, and its gradient, last many steps from the start.
        return tf.broadcast_to(tf.concat([tf.ones(size), tf.zeros(2 * size)], axis=0), shape)

    return keras.layers.GRUCell(
        size,
        kernel_initializer=network.initializer("memory/input", gain=1.0),
        recurrent_initializer=network.initializer("memory/recurrent", gain=1.0),
        bias_initializer=keep_state_at_first,
        seed=0,
    )
