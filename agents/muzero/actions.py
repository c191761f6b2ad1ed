"""What a node's edges stand for: every choice, or actions sampled from the policy.

The model takes an action as its `code`. An edge's policy target is a weight, and with samples
(Hubert et al., 2021) also the action that has that weight.
"""

import math

import numpy as np
import tensorflow as tf

from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.parts import (
    EnvDescription,
    Estimates,
    Nest,
    PolicyHead,
    Tensors,
    is_bounded,
    merge_axes,
    subkey,
)

GAIN = 4.0  # One entry must be heard beside a state of many unit-variance entries.
_RANDOM_ELEMENTS = 0.25  # The discrete elements of a sampled action that ignore the policy.


class Choices:
    """One edge for each choice. A code is an int32 index."""

    def __init__(self, description: EnvDescription) -> None:
        self.width = self.outputs = description.mask_size

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, ...]) -> Nest:
        return ()

    def edges(self, outputs: tf.Tensor, mask: Nest, noise: Nest) -> tuple[tf.Tensor, Nest, Nest]:
        """From the policy head's outputs: the logits, legality and candidates of `width` edges."""
        return outputs, mask, ()

    def pick(self, candidates: Nest, edge: tf.Tensor) -> Tensors:
        return {"discrete": tf.cast(edge, tf.int64)[:, None]}

    def code(self, action: Tensors) -> tf.Tensor:
        return tf.cast(action["discrete"][..., 0], tf.int32)

    def random_codes(self, key: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, key, 0, self.width, tf.int32)

    def embed(self, code: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(code, self.width) * GAIN

    def log_probs(self, outputs: tf.Tensor, candidates: Nest) -> tf.Tensor:
        """`[N, width]`."""
        return tf.nn.log_softmax(outputs)

    def only(self, action: Tensors) -> tuple[tf.Tensor, Nest]:
        """The weights `[N, width]` and candidates of a policy that always takes `action`."""
        return tf.one_hot(self.code(action), self.width), ()

    def explain(self, searched: Estimates, outputs: tf.Tensor, candidates: Nest) -> Estimates:
        return searched


class Samples:
    """K edges, each an action drawn from the policy. A code is one-hots and then values.

    Their prior is uniform: they were drawn by the policy's density, which must not count twice.
    Greedy play wants the improved policy's mode and not a draw, so there the density is the prior.
    """

    def __init__(self, description: EnvDescription, settings: MuZeroSettings) -> None:
        self._head = head = PolicyHead(description)
        bounded = is_bounded(description) if head.continuous_size else np.zeros(0, bool)
        self._limit = np.where(bounded, 1, np.inf).astype(np.float32)
        self._least_log_std = math.log(settings.min_std)
        self._is_recent = description.encoding >= 3  # Older policies act as they did.
        self._chance = _RANDOM_ELEMENTS / max(1, len(description.choices)) * self._is_recent
        self.width = settings.sampled_actions
        self.outputs = head.output_size + head.continuous_size
        # Without noise, the first edge is the policy's mode and the others are fixed draws.
        fixed = head.draw_noise(tf.zeros([2], tf.int64), (self.width,))
        self._fixed = tf.nest.map_structure(lambda x: np.concatenate([0 * x[:1], x[1:]]), fixed)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, ...]) -> Nest:
        """All the nodes of one search share it.

        A search tries only what is drawn. So, as `min_std` keeps continuous elements exploring, a
        discrete one sometimes gets noise that drowns its logits.
        """
        noise = self._head.draw_noise(key, (*shape, self.width))
        for index, gumbel in enumerate(noise["discrete"]):
            lot = tf.random.stateless_uniform([*gumbel.shape[:-1], 1], subkey(key, f"lot{index}"))
            noise["discrete"][index] = tf.where(lot < self._chance, 1e4 * gumbel, gumbel)
        return noise

    def edges(self, outputs: tf.Tensor, mask: Nest, noise: Nest) -> tuple[tf.Tensor, Nest, Nest]:
        weighs = noise is None and self._is_recent
        if noise is None:
            noise = tf.nest.map_structure(
                lambda x: tf.broadcast_to(x, [tf.shape(outputs)[0], *x.shape]), self._fixed
            )
        mask = None if mask is None else self._for_each_edge(mask)
        policy = self._head.acting_distribution(*self._parameters(outputs), mask)
        drawn = policy.sample(
            tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), noise)
        )
        candidates = {k: tf.reshape(x, [-1, self.width, x.shape[1]]) for k, x in drawn.items()}
        logits = policy.log_prob(drawn) if weighs else tf.zeros([tf.shape(outputs)[0] * self.width])
        return tf.reshape(logits, [-1, self.width]), None, candidates

    def pick(self, candidates: Nest, edge: tf.Tensor) -> Tensors:
        return {kind: tf.gather(x, edge, batch_dims=1) for kind, x in candidates.items()}

    def code(self, action: Tensors) -> tf.Tensor:
        if "continuous" in action:  # Clipped, as the environment gets it.
            clipped = tf.clip_by_value(action["continuous"], -self._limit, self._limit)
            action = action | {"continuous": clipped}
        return self._head.code(action)

    def random_codes(self, key: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
        count = math.prod(shape)
        anything = self._head.distribution(tf.zeros([count, self._head.output_size]), 0.0, None)
        codes = self.code(anything.sample(self._head.draw_noise(key, (count,))))
        return tf.reshape(codes, [*shape, -1])

    def embed(self, code: tf.Tensor) -> tf.Tensor:
        return code * GAIN

    def log_probs(self, outputs: tf.Tensor, candidates: Nest) -> tf.Tensor:
        policy = self._head.distribution(*self._parameters(outputs), None)
        return tf.reshape(policy.log_prob(merge_axes(candidates)), [-1, self.width])

    def only(self, action: Tensors) -> tuple[tf.Tensor, Nest]:
        candidates = {kind: tf.repeat(x[:, None], self.width, 1) for kind, x in action.items()}
        return tf.fill(tf.nest.flatten(candidates)[0].shape[:2], 1.0 / self.width), candidates

    def miss(self, outputs: tf.Tensor, action: Tensors) -> tf.Tensor:
        """`[N]`: what the continuous elements would lose in log density at the least deviation."""
        mean = self._parameters(outputs)[0][:: self.width, -self._head.continuous_size :]
        error = (mean - action["continuous"]) / math.exp(self._least_log_std)
        return 0.5 * tf.reduce_sum(tf.square(error), axis=-1)

    def explain(self, searched: Estimates, outputs: tf.Tensor, candidates: Nest) -> Estimates:
        """Adds the candidates, and the distribution that they were drawn from."""
        searched = searched._replace(candidates=candidates)
        if not (size := self._head.continuous_size):
            return searched
        parameters, log_std = (x[:: self.width] for x in self._parameters(outputs))
        return searched._replace(mean=parameters[:, -size:], std=tf.exp(log_std))

    def _parameters(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`[B * K, ...]` logits and means, and log deviations from `min_std` up to 1."""
        head, size = self._head, self._head.output_size
        logits, mean = (
            outputs[:, : size - head.continuous_size],
            outputs[:, size - head.continuous_size : size],
        )
        mean = tf.where(np.isfinite(self._limit), tf.tanh(mean), mean)
        log_std = self._least_log_std * tf.sigmoid(outputs[:, size:] - 1.0)
        return self._for_each_edge(tf.concat([logits, mean], -1)), self._for_each_edge(log_std)

    def _for_each_edge(self, x: tf.Tensor) -> tf.Tensor:
        tiled = tf.tile(x[:, None], [1, self.width, 1])
        return tf.reshape(tiled, [tf.shape(x)[0] * self.width, x.shape[1]])
