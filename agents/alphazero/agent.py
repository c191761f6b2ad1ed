"""AlphaZero (Silver et al., 2018): acts by searching the real rules, and learns from that."""

from typing import NamedTuple

import tensorflow as tf

from rlapp.agents.alphazero.settings import AlphaZeroSettings
from rlapp.agents.alphazero.targets import Trace, lambda_returns
from rlapp.parts import (
    MASK,
    Agent,
    Buffer,
    Config,
    Decision,
    Demonstration,
    EnvDescription,
    Estimates,
    Expansion,
    Loss,
    Mirror,
    Nest,
    PolicyHead,
    Root,
    Stage,
    Targets,
    Tensors,
    best_action,
    chain,
    draw_search_noise,
    explain_search,
    flattened,
    piecewise,
    saturation_warnings,
    scalar_to_support,
    search,
    share_saturated,
    subkey,
    support_limit,
    support_to_scalar,
    traced,
)

_HEAD_PLANES = 8


class Positions(NamedTuple):
    observation: Tensors  # [N, ...]
    policy: tf.Tensor  # [N, A] as searched
    trace: Trace  # in the reward's own units


class AlphaZero(Agent):
    Settings = AlphaZeroSettings
    settings: AlphaZeroSettings
    normalizes_rewards_by = "rewards"

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        network = self.add_network("prediction")
        if board := self.make_map_encoder(network):
            self._trunk = chain(board, network.conv("planes", _HEAD_PLANES, 1), flattened)
        else:
            self._trunk = chain(self.make_encoder(network), network.hidden("trunk"))
        # Heads start at zero: a value of 0 and a uniform prior mislead no search.
        self._policy = network.head("policy", description.mask_size, gain=0.0)
        bins = 2 * self.settings.value_support + 1
        self._value = chain(network.hidden("hidden"), network.head("value", bins, gain=0.0))
        self.predict(self.blank_observation())
        limit = support_limit(self.settings.value_support)
        self._fits_its_bins = self.reward_normalizer.keep_within(limit, limit)
        self._search = traced(self._search_from, xla=config.xla != "never")

    def predict(self, observation: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of the policy and of the value."""
        features = self._trunk(observation)
        return self._policy(features), self._value(features)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Tensors:
        choices = self.description.mask_size
        return draw_search_noise(self.settings, key, shape, choices) | {
            "uniform": tf.random.stateless_uniform([*shape, 1 + choices], subkey(key, "random")),
            "seed": tf.random.stateless_uniform(shape, subkey(key, "rules"), 0, 2**31, tf.int64),
        }

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        legal = observation.get(MASK)
        state = self.rules.state_behind(observation) if self.rules else None
        if state is None or not self.settings.simulations:
            logits = self.predict(observation)[0]
            return Decision(_action(best_action(logits + (noise or {}).get("gumbel", 0.0), legal)))
        if tf.nest.flatten(state)[0].shape[0] is None:  # An export's batch. Rules need a fixed one.
            return Decision(_action(self._search_one_by_one(observation, state)))
        temperature = piecewise(self.settings.temperatures, progress)
        index, policy, value = self._search(observation, state, noise, temperature)
        is_random = tf.zeros_like(index, tf.bool)
        if noise is not None:  # A saved policy has a `progress` of 1.
            is_random = (noise["uniform"][:, 0] < self.settings.random_moves) & (progress < 1)
            index = tf.where(is_random, best_action(noise["uniform"][:, 1:], legal), index)
        extras = {"policy": policy, "value": value, "is_random": is_random}
        return Decision(_action(index), extras=extras)

    def read(self, buffer: Buffer, key: tf.Tensor) -> Positions:
        settings, fields = self.settings, buffer.fields
        count = settings.updates_per_rollout(self.config.num_envs) * settings.batch_size
        windows = buffer.sample_windows(key, count, settings.target_steps)
        reward, terminated, truncated, again, value, is_random = buffer.gather(
            (
                *(fields.reward, fields.terminated, fields.truncated, fields.moves_again),
                *(fields.extras["value"], fields.extras["is_random"]),
            ),
            windows.slots,
        )
        if not self.description.names_turns:
            again = self.description.players == 1
        discount = tf.where(terminated, 0.0, tf.where(again, settings.gamma, -settings.gamma))
        has_next = tf.pad(windows.written[:, 1:], [[0, 0], [0, 1]]) & ~truncated
        trace = Trace(reward, discount, value, (terminated | has_next) & ~is_random)
        first = windows.slots[:, 0]
        observation, policy = buffer.gather((fields.observation, fields.extras["policy"]), first)
        if self.symmetries:
            mirror = Mirror(self.symmetries, subkey(key, "symmetry"), first.shape[0])
            observation, policy = mirror.observation(observation), mirror.policy(policy)
        return Positions(observation, policy, trace)

    def targets(self, steps: Positions) -> Targets:
        value = self.reward_normalizer(lambda_returns(steps.trace, self.settings.trace_decay))
        entropy = -tf.reduce_sum(tf.math.xlogy(steps.policy, steps.policy), axis=-1)
        return Targets(
            {"observation": steps.observation, "policy": steps.policy, "value": value},
            {
                "search/policy_entropy": tf.reduce_mean(entropy),
                "train/value_saturation": share_saturated(value, self.settings.value_support),
            },
        )

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, trains=self.networks)]

    def loss(self, batch: Tensors, noise: Nest, progress: tf.Tensor) -> Loss:
        logits, value_logits = self.predict(batch["observation"])
        if MASK in batch["observation"]:
            logits = tf.where(batch["observation"][MASK], logits, -1e9)
        bins = scalar_to_support(batch["value"], self.settings.value_support)
        policy_loss = -tf.reduce_sum(batch["policy"] * tf.nn.log_softmax(logits), axis=-1)
        value_loss = -tf.reduce_sum(bins * tf.nn.log_softmax(value_logits), axis=-1)
        total = policy_loss + self.settings.value_weight * value_loss
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss}
        value = support_to_scalar(tf.nn.softmax(value_logits))
        return Loss(total, metrics | {"value": value, "value_target": batch["value"]})

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        policy = self.demonstration_extras(batch)["policy"]
        value = self.reward_normalizer(batch.value)
        samples = {"observation": batch.observation, "policy": policy, "value": value}
        return self.loss(samples, (), tf.zeros([]))

    def demonstration_extras(self, steps: Demonstration) -> Tensors:
        chosen = tf.one_hot(steps.action["discrete"][:, 0], self.description.mask_size)
        policy, is_random = chosen * steps.weight[:, None], tf.zeros_like(steps.terminated)
        return {"policy": policy, "value": steps.value, "is_random": is_random}

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        state = self.rules.state_behind(observation) if self.rules else None
        count = tf.nest.flatten(observation)[0].shape[0]
        root = self._node(observation, (state, tf.zeros([count], tf.int64)))
        if state is None or not self.settings.simulations:
            prior = PolicyHead(self.description).probabilities(root.logits, root.legal)
            return Estimates(prior, root.value)
        return explain_search(root, self._expand, self.settings, lambda _, edge: _action(edge))

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        if self._fits_its_bins:
            return []
        return saturation_warnings(scalars, "alphazero", value=self.settings.value_support)

    def _node(self, observation: Tensors, state: Nest) -> Root:
        logits, value_logits = self.predict(observation)
        value = support_to_scalar(tf.nn.softmax(value_logits))
        return Root(logits, value, state, observation.get(MASK))

    def _expand(self, node: Nest, index: tf.Tensor) -> Expansion:
        """A node is a state, and a seed `[B]` that differs with the path to it."""
        assert self.rules is not None
        seed = (node[1] * 48271 + tf.cast(index, tf.int64) + 1) % (2**31 - 1)
        key = tf.stack([tf.reduce_sum(seed), 0])
        move = self.rules.advance(node[0], _action(index), key)
        gamma = tf.where(move.turn_passes, -self.settings.gamma, self.settings.gamma)
        reward = tf.sign(move.reward) if self.config.clip_rewards else move.reward
        return Expansion(
            self.reward_normalizer(reward),
            tf.where(move.terminated, 0.0, gamma),
            *self._node(move.observation, (move.state, seed)),
        )

    def _search_from(
        self, observation: Tensors, state: Nest, noise: Nest, temperature: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The value is in the reward's own units, as the scale moves while it is in the replay."""
        count = tf.nest.flatten(state)[0].shape[0]
        seed = tf.zeros([count], tf.int64) if noise is None else noise["seed"]
        root = self._node(observation, (state, seed))
        result = search(root, self._expand, self.settings, noise, temperature)
        return result.action, result.policy, result.policy_value * self.reward_normalizer.scale()

    def _search_one_by_one(self, observation: Tensors, state: Nest) -> tf.Tensor:
        def choose(row: Nest) -> tf.Tensor:
            seen, behind = tf.nest.map_structure(lambda x: x[None], row)
            index, _, _ = self._search_from(seen, behind, None, 1.0)
            return index[0]

        return tf.map_fn(choose, (observation, state), fn_output_signature=tf.int32)


def _action(index: tf.Tensor) -> Tensors:
    return {"discrete": tf.cast(index, tf.int64)[:, None]}
