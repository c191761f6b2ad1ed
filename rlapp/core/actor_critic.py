"""The policy and value networks of the on-policy agents."""

import keras
import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.networks.distributions import Gaussian, PolicyHead, Product
from rlapp.core.networks.subnetwork import SubNetwork, chain
from rlapp.core.records import (
    Decision,
    Demonstration,
    Estimates,
    Nest,
    Tensors,
    Transition,
    merge_axes,
    repeated,
)
from rlapp.core.update.stages import Loss
from rlapp.spaces.description import MASK


class ActorCritic:
    """Gives `agent` an `actor` and a `critic`, on a shared `encoder` for images or a GRU."""

    def __init__(self, agent: Agent, with_critic: bool = True) -> None:
        settings = agent.config.network
        encoder, actor = agent.add_network("encoder"), agent.add_network("actor")
        self.head = PolicyHead(agent.description)
        self._encode = agent.make_encoder(encoder)
        self.carry_size = settings.memory_size if settings.recurrent else 0
        if self.carry_size:
            self._gru_input = encoder.dense("memory_input", self.carry_size, "tanh")
            self._gru_cell = encoder.add("memory", _gru_cell(encoder, self.carry_size))
            agent.cloning_steps = agent.settings.rollout_steps
        self._has_critic, self._normalize_reward = with_critic, agent.reward_normalizer
        self._label_smoothing = agent.config.cloning.label_smoothing
        self._actor = chain(
            actor.hidden("hidden"), actor.head("output", self.head.output_size, gain=0.01)
        )
        self._log_std = None
        if self.head.continuous_size:
            self._log_std = actor.variable(
                "spread/log_std", tf.fill([self.head.continuous_size], settings.log_std)
            )
        # A shared encoder is too costly to run twice, so values are then recorded while acting.
        self._records_values = with_critic and bool(encoder.layers)

        features, _ = self.features(agent.blank_observation(), repeated(self.initial_carry(), 1))
        self._actor(features)
        if with_critic:
            critic = agent.add_network("critic")
            self._critic = chain(critic.hidden("hidden"), critic.head("output", 1, gain=1.0))
            self.value(features)

    def initial_carry(self) -> Nest:
        return tf.zeros([self.carry_size]) if self.carry_size else ()

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self.head.draw_noise(key, shape)

    def features(self, observation: Tensors, carry: Nest = ()) -> tuple[tf.Tensor, Nest]:
        """The features `[B, F]` of one step, and the carry after it."""
        encoded = self._encode(observation)
        if not self.carry_size:
            return encoded, carry
        carry = self._recur(self._gru_input(encoded), carry)
        return tf.concat([encoded, carry], axis=-1), carry

    def sequence_features(
        self, observation: Tensors, first_carry: tf.Tensor, ended: tf.Tensor
    ) -> tf.Tensor:
        """The features `[B * L, F]` of `[B, L]` sequences; an episode's end clears the carry."""
        count, length = ended.shape
        encoded = self._encode(merge_axes(observation))
        inputs = tf.reshape(self._gru_input(encoded), [count, length, self.carry_size])
        starts = tf.concat([tf.zeros([count, 1], tf.bool), ended[:, :-1]], axis=1)
        carries = tf.scan(
            lambda carry, now: self._recur(now[0], tf.where(now[1][:, None], 0.0, carry)),
            (tf.transpose(inputs, [1, 0, 2]), tf.transpose(starts)),
            first_carry,
        )
        return tf.concat([encoded, merge_axes(tf.transpose(carries, [1, 0, 2]))], axis=-1)

    def policy(self, features: tf.Tensor, mask: tf.Tensor | None) -> Product:
        return self.head.distribution(self._actor(features), self._log_std, mask)

    def value(self, features: tf.Tensor) -> tf.Tensor:
        return self._critic(features)[:, 0]

    def act(self, observation: Tensors, carry: Nest, noise: Nest) -> Decision:
        features, next_carry = self.features(observation, carry)
        outputs = self._actor(features)
        policy = self.head.acting_distribution(outputs, self._log_std, observation.get(MASK))
        action = policy.sample(noise)
        extras = {"log_prob": policy.log_prob(action)}
        if self._records_values:
            extras["value"] = self.value(features)
        if self.carry_size:
            extras |= {"carry": carry, "next_carry": next_carry}
        return Decision(action, next_carry, extras)

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        features, _ = self.features(observation, carry)
        outputs = self._actor(features)
        estimates = Estimates(
            self.head.probabilities(outputs, observation.get(MASK)),
            self.value(features) if self._has_critic else None,
        )
        if self._log_std is None:
            return estimates
        mean = outputs[:, -self.head.continuous_size :]
        return estimates._replace(mean=mean, std=tf.exp(self._log_std) + tf.zeros_like(mean))

    def cloning_loss(self, batch: Demonstration) -> Loss:
        """-log pi(a|s), and the critic's error. The spread is left alone, to explore with later."""
        if self.carry_size:
            first_carry = repeated(self.initial_carry(), batch.reward.shape[0])
            features = self.sequence_features(batch.observation, first_carry, batch.terminated)
            batch = merge_axes(batch)
        else:
            features, _ = self.features(batch.observation)
        outputs, mask, total = self._actor(features), batch.observation.get(MASK), 0.0
        if "discrete" in batch.action:
            wanted = self.head.smoothed(batch.action["discrete"], mask, self._label_smoothing)
            total += self.head.cross_entropy(wanted, outputs, mask)
        if "continuous" in batch.action:
            mean = outputs[:, -self.head.continuous_size :]
            spread = tf.stop_gradient(self._log_std)
            total -= Gaussian(mean, spread).log_prob(batch.action["continuous"])
        if self._has_critic:
            total += 0.5 * tf.square(self.value(features) - self._normalize_reward(batch.value))
        return Loss(total, weight=batch.weight)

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
            carry = rollout.extras["next_carry"][t] if self.carry_size else ()
            row = self.value(self.features(observation, carry)[0])
            is_row = tf.range(pending.shape[0]) == t
            return pending & ~is_row, tf.where(is_row[:, None], row, value_tp1)

        pending = tf.concat([tf.reduce_any(rollout.truncated[:-1], axis=1), [True]], axis=0)
        _, value_tp1 = tf.while_loop(
            lambda pending, _: tf.reduce_any(pending),
            fill_row,
            (pending, tf.concat([value_t[1:], value_t[:1]], axis=0)),
        )
        return value_t, value_tp1

    def _recur(self, inputs: tf.Tensor, carry: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._gru_cell(inputs, [carry])[0], tf.float32)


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
