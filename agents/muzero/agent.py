"""MuZero (Schrittwieser et al., 2020): acts by searching a learned model, and learns from that."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from rlapp.agents.muzero.cloning import cloning_loss, recorded_search
from rlapp.agents.muzero.loss import muzero_loss, prediction_histograms
from rlapp.agents.muzero.model import Model
from rlapp.agents.muzero.planning import Planner
from rlapp.agents.muzero.replay import Replayed, replay
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.agents.muzero.targets import bootstrap_states, loss_masks, real_rewards, value_targets
from rlapp.parts import (
    MASK,
    Agent,
    Buffer,
    Config,
    Decision,
    Demonstration,
    EnvDescription,
    Estimates,
    Loss,
    Mirror,
    Nest,
    Stage,
    Targets,
    Tensors,
    best_action,
    draw_search_noise,
    merge_axes,
    piecewise,
    saturation_warnings,
    search,
    share_saturated,
    subkey,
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
        self.cloning_steps = settings.unroll_steps + 1
        limits = map(support_limit, (settings.reward_support, settings.value_support))
        self._fits_its_bins = self.reward_normalizer.keep_within(*limits)
        self.prioritized = settings.priority_alpha > 0
        self._planner = Planner(self.model, settings, description.players)
        self._updates = settings.updates_per_rollout(config.num_envs)
        # The search is compiled even where the encoder around it is not.
        self._search = traced(self._search_from, xla=config.xla != "never")

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        noise = draw_search_noise(self.settings, key, shape, self._planner.width)
        return noise | {"samples": self.model.actions.draw_noise(subkey(key, "samples"), shape)}

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        state, mask = self.model.represent(observation), observation.get(MASK)
        samples = noise and noise["samples"]
        if not self.settings.simulations:
            root = self._planner.root(state, mask, samples)
            edge = best_action(root.logits + (noise or {}).get("gumbel", 0.0), root.legal)
            return Decision(self.model.actions.pick(root.state.candidates, edge))
        temperature = piecewise(self.settings.temperatures, progress)
        action, extras = self._search(state, mask, samples, noise, temperature)
        return Decision(action, extras=extras)

    def read(self, buffer: Buffer, key: tf.Tensor) -> Replayed:
        count = self._updates * self.settings.batch_size
        steps = replay(buffer, key, count, self.settings, self.model.actions)
        if self.symmetries and self.description.is_one_choice:
            return steps.seen_in(Mirror(self.symmetries, subkey(key, "symmetry"), count))
        return steps

    def targets(self, steps: Replayed) -> Targets:
        settings, span = self.settings, steps.span
        reward = self.reward_normalizer(real_rewards(steps.reward, span))
        bootstrap = self._in_pieces(self._value, steps.bootstrap_observation)
        if settings.bootstrap == "search":
            states = bootstrap_states(span, settings.unroll_steps, settings.target_steps)
            searched = self.reward_normalizer(steps.search_value)
            bootstrap = tf.where(states < span.length[:, None], searched, bootstrap)
        passes = tf.fill(reward.shape, self.description.players == 2)
        passes = ~steps.moves_again if self.description.names_turns else passes
        value = value_targets(
            reward, bootstrap, passes, span, settings.target_steps, settings.gamma
        )
        searched_policy = (steps.policy, steps.candidates)
        if steps.to_reanalyse:
            to_search = (steps.to_reanalyse, steps.reanalysis_draws)
            searched_policy = tf.nest.map_structure(
                lambda fresh, stored: tf.concat([fresh, stored[fresh.shape[0] :]], axis=0),
                self._in_pieces(self._search_policy, to_search, searched_policy),
                searched_policy,
            )

        # [minibatch, update], as `minibatch_order` assigns the samples.
        importance = tf.reshape(steps.relative_probability, [-1, self._updates])
        importance **= -settings.priority_beta
        samples = {
            "observation": steps.observation,
            "next_observation": steps.next_observation,
            "action": steps.action,
            "policy": searched_policy[0],
            "candidates": searched_policy[1],
            "moves_again": ~passes[:, : settings.unroll_steps],
            "value": value,
            "reward": reward[:, : settings.unroll_steps],
            "masks": loss_masks(span, settings.unroll_steps),
            "importance": tf.reshape(importance / tf.reduce_max(importance, axis=0), [-1]),
        }
        metrics = steps.search_metrics | {
            "train/value_saturation": share_saturated(value[:, 0], settings.value_support),
            "train/reward_saturation": share_saturated(reward[:, 0], settings.reward_support),
        }
        if not self.prioritized:
            return Targets(samples, metrics)
        roots = tf.nest.map_structure(lambda x: x[:, None], steps.observation)
        error = tf.abs(self._in_pieces(self._value, roots)[:, 0] - value[:, 0])
        return Targets(samples, metrics, (steps.slot, (error + 1e-6) ** settings.priority_alpha))

    def minibatch_order(self, key: tf.Tensor, sample_count: int) -> tf.Tensor:
        # Assigned in turn, so that every minibatch gets its share of the reanalysed windows.
        return tf.transpose(tf.reshape(tf.range(sample_count), [-1, self._updates]))

    def draw_loss_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        if not (outcomes := self.settings.chance_outcomes):
            return ()
        uniform = tf.random.stateless_uniform(
            [*shape, self.settings.unroll_steps, outcomes], key, 1e-20
        )
        return -tf.math.log(-tf.math.log(uniform))

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, trains=self.networks)]

    def loss(self, batch: Tensors, noise: Nest, progress: tf.Tensor) -> Loss:
        return muzero_loss(self.model, batch, noise, self.settings)

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        reward, value = map(self.reward_normalizer, (batch.reward, batch.value))
        noise = self.draw_loss_noise(key, batch.reward.shape[:1])
        batch = batch._replace(reward=reward, value=value)
        return cloning_loss(self.model, batch, noise, key, self.settings)

    def demonstration_extras(self, steps: Demonstration) -> Nest:
        policy, candidates = recorded_search(self.model, steps)
        depth = tf.zeros_like(steps.value)
        return {"policy": policy, "value": steps.value, "depth": depth, "candidates": candidates}

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        return self._planner.explain(self.model.represent(observation), observation.get(MASK))

    def histograms(self, batch: Tensors) -> Tensors:
        return prediction_histograms(self.model, batch, self.settings)

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        if self._fits_its_bins:
            return []
        value, reward = self.settings.value_support, self.settings.reward_support
        return saturation_warnings(scalars, "muzero", value=value, reward=reward)

    def _search_from(
        self,
        state: tf.Tensor,
        mask: tf.Tensor | None,
        samples: Nest,
        noise: Nest,
        temperature: tf.Tensor,
    ) -> tuple[Tensors, Nest]:
        """The action, and what learning needs of the search. `samples` draws the edges."""
        actions = self.model.actions
        root = self._planner.root(state, mask, samples)
        result = search(
            root, partial(self._planner.step, samples), self.settings, noise, temperature
        )
        # Gumbel spends many simulations on actions that it then rejects.
        value = result.policy_value if self.settings.search == "gumbel" else result.value
        extras = {
            "policy": result.policy[:, : actions.width],
            # In the reward's own units, since the scale will have moved by the time it is read.
            "value": value * self.reward_normalizer.scale(),
            "depth": result.depth,
            "candidates": root.state.candidates,
        }
        return actions.pick(root.state.candidates, result.action), extras

    def _value(self, observation: Tensors) -> tf.Tensor:
        logits = self.model.predict(self.model.represent(observation))[1]
        return support_to_scalar(tf.nn.softmax(logits))

    def _search_policy(self, to_search: tuple[Tensors, Nest]) -> Nest:
        """Sampled actions are drawn anew: their uniform prior is right only for true draws."""
        observation, samples = to_search
        state = self.model.represent(observation)
        extras = self._search(state, observation.get(MASK), samples, None, tf.constant(1.0))[1]
        return extras["policy"], extras["candidates"]

    def _in_pieces(
        self, function: Callable[[Nest], Nest], observation: Nest, like: Nest = None
    ) -> Nest:
        """Maps `[N, M, ...]` observations about a batch at a time, which bounds the memory.

        The result is one float tensor, or nested `like` this.
        """
        windows, states = tf.nest.flatten(observation)[0].shape[:2]
        total = windows * states
        pieces = -(-total // self.settings.batch_size)
        size = -(-total // pieces)
        rows = tf.reshape(tf.range(pieces * size) % total, [pieces, size])
        flat = merge_axes(observation)
        results = tf.map_fn(
            lambda piece: function(tf.nest.map_structure(lambda x: tf.gather(x, piece), flat)),
            rows,
            fn_output_signature=tf.nest.map_structure(
                lambda x: getattr(x, "dtype", tf.float32), like
            ),
            parallel_iterations=1,
        )
        return tf.nest.map_structure(
            lambda x: tf.reshape(merge_axes(x)[:total], [windows, states, *x.shape[2:]]), results
        )
