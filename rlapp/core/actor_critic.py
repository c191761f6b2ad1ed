"""The policy and value networks of the on-policy agents."""

import keras
import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.distributions import ActionCodec, Product
from rlapp.core.encoders import Encoder
from rlapp.core.networks import SubNetwork, chain
from rlapp.core.normalizers import ObservationNormalizer
from rlapp.core.records import Decision, Tensors, Transition, blank_observation, merge_axes
from rlapp.core.spaces import MASK, EnvDescription


class ActorCritic:
    """An `actor` and a `critic`, on a shared `encoder` if there are images or a memory."""

    def __init__(
        self,
        description: EnvDescription,
        config: Config,
        normalizer: ObservationNormalizer,
        with_critic: bool = True,
    ) -> None:
        encoder, actor, critic = (SubNetwork(n, config) for n in ("encoder", "actor", "critic"))
        self.codec = ActionCodec(description)
        self._normalizer = normalizer
        self._encoder = Encoder(encoder, description, config)
        self.memory_size = config.network.memory_size if config.network.recurrent else 0
        if self.memory_size:
            self._memory_input = encoder.dense("memory_input", self.memory_size, "tanh")
            self._memory_cell = encoder.add("memory", _gru_cell(encoder, self.memory_size))
        self._actor = chain(
            actor.hidden("hidden"), actor.head("output", self.codec.output_size, gain=0.01)
        )
        self._log_std = None
        if self.codec.continuous_size:
            spread = actor.add("spread", keras.Layer())
            initial = keras.initializers.Constant(config.network.log_std)
            weight = spread.add_weight([self.codec.continuous_size], initial, name="log_std")
            self._log_std = weight.value
        if with_critic:
            self._critic = chain(critic.hidden("hidden"), critic.head("output", 1, gain=1.0))
        self.networks = {net.name: net for net in (encoder, actor, critic) if net.layers}
        # A shared encoder is too costly to run twice, so values are then recorded while acting.
        self._records_values = with_critic and bool(encoder.layers)

        features, _ = self.features(blank_observation(description), tf.zeros([1, self.memory_size]))
        self._actor(features)
        if with_critic:
            self.value(features)

    def features(
        self, observation: Tensors, memory: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The features `[B, F]` of one step, and the memory after it."""
        encoded = self._encoder(self._normalizer(observation))
        if not self.memory_size:
            return encoded, memory
        memory = self._remember(self._memory_input(encoded), memory)
        return tf.concat([encoded, memory], axis=-1), memory

    def sequence_features(
        self, observation: Tensors, first_memory: tf.Tensor, ended: tf.Tensor
    ) -> tf.Tensor:
        """The features `[B * L, F]` of `[B, L]` sequences; an episode's end clears the memory."""
        count, length = ended.shape
        encoded = self._encoder(self._normalizer(merge_axes(observation)))
        inputs = tf.reshape(self._memory_input(encoded), [count, length, self.memory_size])
        starts = tf.concat([tf.zeros([count, 1], tf.bool), ended[:, :-1]], axis=1)
        memories = tf.scan(
            lambda memory, now: self._remember(now[0], tf.where(now[1][:, None], 0.0, memory)),
            (tf.transpose(inputs, [1, 0, 2]), tf.transpose(starts)),
            first_memory,
        )
        return tf.concat([encoded, merge_axes(tf.transpose(memories, [1, 0, 2]))], axis=-1)

    def policy(self, features: tf.Tensor, mask: tf.Tensor | None) -> Product:
        return self.codec.distribution(self._actor(features), self._log_std, mask)

    def value(self, features: tf.Tensor) -> tf.Tensor:
        return self._critic(features)[:, 0]

    def act(self, observation: Tensors, memory: tf.Tensor, noise: Tensors | None) -> Decision:
        features, next_memory = self.features(observation, memory)
        outputs = self._actor(features)
        policy = self.codec.acting_distribution(outputs, self._log_std, observation.get(MASK))
        sample = policy.sample(noise)
        extras = {"sample": sample, "log_prob": policy.log_prob(sample)}
        if self._records_values:
            extras["value"] = self.value(features)
        if self.memory_size:
            extras |= {"memory": memory, "next_memory": next_memory}
        return Decision(self.codec.to_env(sample), next_memory, extras)

    def rollout_values(self, rollout: Transition) -> tuple[tf.Tensor, tf.Tensor]:
        """The values `[T, B]` of each step's observation, and of its true successor."""
        if self._records_values:
            value_t = rollout.extras["value"]
        else:
            features, _ = self.features(merge_axes(rollout.observation))
            value_t = tf.reshape(self.value(features), rollout.reward.shape)

        # The successor's value is the next row's, except at a truncation and in the last row.
        def fill_row(pending: tf.Tensor, value_tp1: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            t = tf.argmax(tf.cast(pending, tf.int32), output_type=tf.int32)
            observation = tf.nest.map_structure(lambda x: x[t], rollout.next_observation)
            memory = rollout.extras["next_memory"][t] if self.memory_size else None
            row = self.value(self.features(observation, memory)[0])
            is_row = tf.range(pending.shape[0]) == t
            return pending & ~is_row, tf.where(is_row[:, None], row, value_tp1)

        pending = tf.concat([tf.reduce_any(rollout.truncated[:-1], axis=1), [True]], axis=0)
        _, value_tp1 = tf.while_loop(
            lambda pending, _: tf.reduce_any(pending),
            fill_row,
            (pending, tf.concat([value_t[1:], value_t[:1]], axis=0)),
        )
        return value_t, value_tp1

    def _remember(self, inputs: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._memory_cell(inputs, [memory])[0], tf.float32)


def _gru_cell(network: SubNetwork, size: int) -> keras.Layer:
    def keep_memory_at_first(shape: tuple[int, ...], dtype: str | None = None) -> tf.Tensor:
        # A positive update gate lets a cue, and its gradient, last many steps from the start.
        return tf.broadcast_to(tf.concat([tf.ones(size), tf.zeros(2 * size)], axis=0), shape)

    return keras.layers.GRUCell(
        size,
        kernel_initializer=network.initializer("memory/input", gain=1.0),
        recurrent_initializer=network.initializer("memory/recurrent", gain=1.0),
        bias_initializer=keep_memory_at_first,
        seed=0,
    )
