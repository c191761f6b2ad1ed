"""MuZero (Schrittwieser et al., 2020): acts by searching a learned model, and learns from that."""

from collections.abc import Callable

import tensorflow as tf

from rlapp.agents.muzero import search
from rlapp.agents.muzero.loss import muzero_loss, prediction_histograms
from rlapp.agents.muzero.model import Model
from rlapp.agents.muzero.replay import Replayed, replay
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.agents.muzero.targets import bootstrap_states, loss_masks, real_rewards, value_targets
from rlapp.agents.muzero.tree import best_action
from rlapp.parts import (
    MASK,
    Agent,
    Buffer,
    Config,
    Decision,
    EnvDescription,
    Loss,
    Nest,
    Stage,
    Targets,
    Tensors,
    merge_axes,
    piecewise,
    support_limit,
    support_to_scalar,
    traced,
)


class MuZero(Agent):
    Settings = MuZeroSettings
    settings: MuZeroSettings
    normalizes_rewards_by = "rewards"

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        settings = self.settings
        self.model = Model(self)
        self.prioritized = settings.priority_alpha > 0
        self._discount = settings.gamma if description.players == 1 else -settings.gamma
        self._updates = settings.updates_per_rollout(config.num_envs)
        # The search is compiled even where the encoder around it is not.
        self._search = traced(self._search_from, xla=config.xla != "never")

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Tensors:
        return search.draw_noise(self.settings, key, shape, self.model.num_actions)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        root = self._root(observation)
        if self.settings.simulations:
            result = self._search(root, noise, piecewise(self.settings.temperatures, progress))
            index = result.action
            # In the reward's own units, since the scale will have moved by the time it is read.
            value = result.value * self.reward_normalizer.scale()
            extras = {"policy": result.policy, "value": value, "depth": result.depth}
        else:
            logits = root.logits if noise is None else root.logits + noise["gumbel"]
            index, extras = best_action(logits, root.legal), {}
        return Decision({"discrete": tf.cast(index, tf.int64)[:, None]}, extras=extras)

    def read(self, buffer: Buffer, key: tf.Tensor) -> Replayed:
        return replay(buffer, key, self._updates * self.settings.batch_size, self.settings)

    def targets(self, steps: Replayed) -> Targets:
        settings, span = self.settings, steps.span
        reward = self.reward_normalizer(real_rewards(steps.reward, span))
        bootstrap = self._in_pieces(self._value, steps.bootstrap_observation)
        if settings.bootstrap == "search":
            states = bootstrap_states(span, settings.unroll_steps, settings.target_steps)
            searched = self.reward_normalizer(steps.search_value)
            bootstrap = tf.where(states < span.length[:, None], searched, bootstrap)
        value = value_targets(reward, bootstrap, span, settings.target_steps, self._discount)
        policy = steps.policy
        if steps.to_reanalyse:
            fresh = self._in_pieces(self._search_policy, steps.to_reanalyse)
            policy = tf.concat([fresh, policy[fresh.shape[0] :]], axis=0)

        # [minibatch, update], as `minibatch_order` assigns the samples.
        importance = tf.reshape(steps.relative_probability, [-1, self._updates])
        importance **= -settings.priority_beta
        samples = {
            "observation": steps.observation,
            "next_observation": steps.next_observation,
            "action": steps.action,
            "policy": policy,
            "value": value,
            "reward": reward[:, : settings.unroll_steps],
            "masks": loss_masks(span, settings.unroll_steps),
            "importance": tf.reshape(importance / tf.reduce_max(importance, axis=0), [-1]),
        }
        metrics = steps.search_metrics | {
            "train/value_saturation": _saturation(value[:, 0], settings.value_support),
            "train/reward_saturation": _saturation(reward[:, 0], settings.reward_support),
        }
        if not self.prioritized:
            return Targets(samples, metrics)
        roots = tf.nest.map_structure(lambda x: x[:, None], steps.observation)
        error = tf.abs(self._in_pieces(self._value, roots)[:, 0] - value[:, 0])
        return Targets(samples, metrics, (steps.slot, (error + 1e-6) ** settings.priority_alpha))

    def minibatch_order(self, key: tf.Tensor, sample_count: int) -> tf.Tensor:
        # Assigned in turn, so that every minibatch gets its share of the reanalysed windows.
        return tf.transpose(tf.reshape(tf.range(sample_count), [-1, self._updates]))

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, trains=self.networks)]

    def loss(self, batch: Tensors, noise: Nest, progress: tf.Tensor) -> Loss:
        return muzero_loss(self.model, batch, self.settings)

    def histograms(self, batch: Tensors) -> Tensors:
        return prediction_histograms(self.model, batch, self.settings.unroll_steps)

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        supports = {"value": self.settings.value_support, "reward": self.settings.reward_support}
        return [
            f"Some {name} targets are beyond +-{support_limit(support):.0f}, the most that their "
            f"bins can hold, and are cut off there. Raise muzero.{name}_support."
            for name, support in supports.items()
            if scalars.get(f"train/{name}_saturation", 0.0) > 0.001
        ]

    def _root(self, observation: Tensors) -> search.Root:
        state = self.model.represent(observation)
        logits, value_logits = self.model.predict(state)
        return search.Root(logits, _scalar(value_logits), state, observation.get(MASK))

    def _expand(self, state: tf.Tensor, action: tf.Tensor) -> search.Expansion:
        state, reward_logits = self.model.advance(state, action)
        logits, value_logits = self.model.predict(state)
        return search.Expansion(_scalar(reward_logits), logits, _scalar(value_logits), state)

    def _search_from(
        self, root: search.Root, noise: Tensors | None, temperature: tf.Tensor
    ) -> search.SearchResult:
        return search.search(
            root,
            self._expand,
            self.settings,
            discount=self._discount,
            noise=noise,
            temperature=temperature,
        )

    def _value(self, observation: Tensors) -> tf.Tensor:
        return self._root(observation).value

    def _search_policy(self, observation: Tensors) -> tf.Tensor:
        return self._search(self._root(observation), None, tf.constant(1.0)).policy

    def _in_pieces(
        self, function: Callable[[Tensors], tf.Tensor], observation: Tensors
    ) -> tf.Tensor:
        """Maps `[N, M, ...]` observations about a batch at a time, which bounds the memory."""
        windows, states = tf.nest.flatten(observation)[0].shape[:2]
        total = windows * states
        pieces = -(-total // self.settings.batch_size)
        size = -(-total // pieces)
        rows = tf.reshape(tf.range(pieces * size) % total, [pieces, size])
        flat = merge_axes(observation)
        results = tf.map_fn(
            lambda piece: function(tf.nest.map_structure(lambda x: tf.gather(x, piece), flat)),
            rows,
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )
        return tf.reshape(merge_axes(results)[:total], [windows, states, *results.shape[2:]])


def _scalar(logits: tf.Tensor) -> tf.Tensor:
    return support_to_scalar(tf.nn.softmax(logits))


def _saturation(target: tf.Tensor, support: int) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(tf.abs(target) > support_limit(support), tf.float32))
