"""Sums over rollouts, kept on the device until the log takes them. No checkpoint holds them."""

import math

import numpy as np
import tensorflow as tf

from rlapp.core.actions import is_bounded
from rlapp.core.metrics import rollout_tags as tags
from rlapp.core.metrics.episodes import Tallies
from rlapp.core.records import Transition
from rlapp.spaces.description import EnvDescription

_NEAR_A_BOUND = 0.99  # A squashed action never quite gets there.
# The least reward negated and the greatest; rollouts, their shares at bounds and their seconds in
# the environment; then for each kind of episode a count, a sum of returns and one of squares.
_EMPTY = np.array([-np.inf] * 2 + [0.0] * (3 + 3 * len(tags.EPISODE_KINDS)))


class RolloutTotals:
    def __init__(self, description: EnvDescription) -> None:
        self._bounded = is_bounded(description) if description.continuous_size else np.zeros(0)
        self._totals = tf.Variable(_EMPTY, trainable=False)

    def add(
        self,
        steps: Transition,
        tallies: Tallies,
        finished: tf.Tensor,
        idle: tf.Tensor,
        untrained_steps: tf.Tensor,
        env_seconds: tf.Tensor,
    ) -> None:
        """`steps` has raw rewards. Learning begins `untrained_steps` after the rollout does."""
        signed = tf.where(idle, -np.inf, tf.stack([-steps.reward, steps.reward]))
        extremes = tf.cast(tf.reduce_max(signed, axis=[1, 2]), tf.float64)

        at_bounds = tf.constant(0.0)
        if self._bounded.any():
            hits = (tf.abs(steps.action["continuous"]) >= _NEAR_A_BOUND) & self._bounded
            at_bounds = tf.reduce_mean(tf.cast(hits, tf.float32)) / self._bounded.mean()

        began = tf.range(1.0, finished.shape[0] + 1)[:, None] - tallies.length
        kinds = finished & tf.stack([steps.terminated, ~steps.terminated, began < untrained_steps])
        value = tf.cast(tallies.raw_return, tf.float64)
        powers = tf.stack([tf.ones_like(value), value, value * value])
        returns = tf.reduce_sum(tf.where(kinds[:, None], powers, tf.zeros_like(value)), [2, 3])

        sums = tf.concat(
            [
                [1.0, tf.cast(at_bounds, tf.float64), tf.cast(env_seconds, tf.float64)],
                tf.reshape(returns, [-1]),
            ],
            0,
        )
        old = tf.identity(self._totals)
        self._totals.assign(tf.concat([tf.maximum(old[:2], extremes), old[2:] + sums], 0))

    def take(self) -> tf.Tensor:
        """One vector, for `scalars`. The totals start again."""
        totals = tf.identity(self._totals)
        self._totals.assign(_EMPTY)
        return totals

    def scalars(self, taken: np.ndarray, with_untrained: bool) -> dict[str, float]:
        """From what each replica's `take` gave, `[replicas, ...]`."""
        negated_least, greatest = taken[:, :2].max(axis=0).tolist()
        rollouts, at_bounds, seconds, *sums = taken[:, 2:].sum(axis=0).tolist()
        if not rollouts:
            return {}
        found = {tags.REWARD_MIN: 0.0 - negated_least, tags.REWARD_MAX: greatest}
        if self._bounded.any():
            found[tags.AT_BOUNDS] = at_bounds / rollouts
        if seconds:
            found[tags.ENV_SECONDS] = seconds / len(taken)  # Replicas step side by side.
        for index, kind in enumerate(tags.EPISODE_KINDS):
            count, first, second = sums[3 * index : 3 * index + 3]
            if kind != "untrained" or (count and with_untrained):
                mean, square = first / max(count, 1), second / max(count, 1)
                found |= tags.Returns(count, mean, math.sqrt(max(square - mean * mean, 0))).tags(
                    kind
                )
        return found
