"""Keeps limits on the numbers in `info`, with a Lagrange multiplier for each (Stooke et al., 2020).

reward = (r - sum of lambda cost scale(r) / scale(cost)) / (1 + sum of lambda). It is made as a step
is read, so a replay's old steps get today's multipliers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.configs.constraints import Constraint
from rlapp.core.networks.normalizers import Sums
from rlapp.core.records import Nest, Tensors

# lambda = _SMALL (e^u - 1), so it starts at 0, and then moves by factors, to any size.
_SMALL, _LARGEST = 0.05, 100.0
_PROPORTIONAL, _INTEGRAL = 1.0, 40.0  # The gains from the error to u. A run lasts one unit of time.
_MEMORY = 0.02  # The share of a run over which a quantity is averaged.
_MARGIN = 0.1  # Of the error, so that the limit is kept by more than luck.


class Measured(NamedTuple):
    """Of one rollout, to be added over replicas."""

    excess: Sums  # [K] of the steps or episodes that count, beyond each limit.
    returns: Sums  # [K + 1] of the costs and the reward, discounted.


class CostTracker:
    """Turns each step's numbers into costs, which add up to what is limited."""

    def __init__(self, limits: Sequence[Constraint], num_envs: int, gamma: float) -> None:
        self._gamma = gamma
        self._sign, self._limit = np.array([(x.sign, x.limit) for x in limits], np.float32).T
        self._is_mean, self._is_sum = (
            np.array([x.kind == kind for x in limits]) for kind in ("info", "info_sum")
        )
        # Of each running episode: the sum of its costs, that discounted, and whether it has one.
        self._running = tf.Variable(tf.zeros([num_envs, 3, len(limits)]), trainable=False)

    def tally(
        self, numbers: tf.Tensor, reward_so_far: tf.Tensor, *flags: tf.Tensor
    ) -> tuple[tf.Tensor, Measured]:
        """`numbers` is `[T, B, K]`, with NaN for none. `flags` are cleared, finished and idle."""
        cleared, finished, idle = (tf.broadcast_to(x, numbers.shape[:2])[..., None] for x in flags)
        given = tf.math.is_finite(numbers) & ~idle

        def step(before: Nest, now: Nest) -> Nest:
            (total, discounted, has_any), (number, is_given, ends) = (
                tf.unstack(before[0], axis=1),
                now,
            )
            cost = self._sign * (number - np.where(self._is_sum, 0, self._limit))
            # The changes of a value add up to its last.
            cost = tf.where(is_given, tf.where(self._is_mean | self._is_sum, cost, cost - total), 0)
            has_any = tf.where(is_given, 1.0, has_any)
            sums = tf.stack([total + cost, self._gamma * discounted + cost, has_any], axis=1)
            return tf.where(ends[..., None], 0.0, sums), sums, cost

        first = tf.identity(self._running)
        after, sums, costs = tf.scan(step, (numbers, given, cleared), (first, first, first[:, 0]))
        self._running.assign(after[-1])
        total, discounted, has_any = tf.unstack(sums, axis=2)
        excess = tf.where(self._is_mean, costs, total - self._is_sum * self._sign * self._limit)
        counts = tf.where(self._is_mean, given, finished & (self._is_sum | (has_any > 0)))
        returns = tf.concat([discounted, reward_so_far[..., None]], axis=-1)
        return costs, Measured(_sums(excess, counts), _sums(returns, ~idle))

    def forget(self, restarted: tf.Tensor) -> None:
        self._running.assign(tf.where(restarted[:, None, None], 0.0, self._running))

    def state(self) -> tf.Variable:
        return self._running


class Multipliers:
    def __init__(self, limits: Sequence[Constraint]) -> None:
        self._limits, count = limits, len(limits)
        self._recent = tf.Variable(tf.zeros([3, count], tf.float64), trainable=False)  # As `Sums`.
        self._returns = tf.Variable(tf.zeros([3, count + 1], tf.float64), trainable=False)
        self._integral = tf.Variable(tf.zeros([count], tf.float64), trainable=False)
        self._multiplier, self._penalty = (
            tf.Variable(tf.zeros([count]), trainable=False) for _ in range(2)
        )

    def update(self, measured: Measured, share: float, progress: tf.Tensor) -> None:
        """After a rollout that was this `share` of the run."""
        self._recent.assign(np.exp(-share / _MEMORY) * self._recent + tf.stack(measured.excess))
        self._returns.assign_add(tf.stack(measured.returns))
        excess, square = _means(self._recent)
        limit = np.array([x.sign * x.limit for x in self._limits])
        # Whatever the units, the error is within -1 and 1.
        scale = tf.minimum(tf.sqrt(square), tf.abs(excess + limit) + np.abs(limit))
        error = tf.where(scale > 0, tf.math.divide_no_nan(excess, scale) + _MARGIN, 0)
        most = np.log1p(_LARGEST / _SMALL)
        gain = _INTEGRAL * share * tf.cast(1.0 - 0.75 * progress, tf.float64)
        self._integral.assign(tf.clip_by_value(self._integral + gain * error, 0, most))
        level = tf.clip_by_value(self._integral + _PROPORTIONAL * error, 0, most)
        multiplier = _SMALL * tf.math.expm1(level)

        mean, square = _means(self._returns)
        spread = tf.sqrt(tf.nn.relu(square - 0.9999 * tf.square(mean)))
        of_reward = tf.where(spread[-1] > 0, spread[-1], 1)
        penalty = multiplier * tf.math.divide_no_nan(of_reward, spread[:-1])
        self._multiplier.assign(tf.cast(multiplier, tf.float32))
        self._penalty.assign(tf.cast(penalty, tf.float32))

    def penalized(self, reward: tf.Tensor, costs: tf.Tensor) -> tf.Tensor:
        penalty = tf.reduce_sum(costs * self._penalty, axis=-1)
        return (reward - penalty) / (1.0 + tf.reduce_sum(self._multiplier))

    def scalars(self) -> Tensors:
        excess, found = _means(self._recent)[0], {}
        for index, limit in enumerate(self._limits):
            name = f"constraints/{limit.tag}_{'max' if limit.sign > 0 else 'min'}"
            found[f"{name}/multiplier"] = self._multiplier[index]
            found[f"{name}/penalty"] = self._penalty[index]
            found[f"{name}/value"] = limit.limit + limit.sign * excess[index]
        return found

    def state(self) -> Nest:
        names = ("recent", "returns", "integral", "multiplier", "penalty")
        return {name: getattr(self, f"_{name}") for name in names}


def _sums(x: tf.Tensor, counts: tf.Tensor) -> Sums:
    """Over the first two axes."""
    weight = tf.cast(tf.broadcast_to(counts, x.shape), tf.float64)
    x = weight * tf.cast(x, tf.float64)
    return Sums(*(tf.reduce_sum(term, axis=[0, 1]) for term in (weight, x, x * x)))


def _means(sums: tf.Variable) -> list[tf.Tensor]:
    return tf.unstack(tf.math.divide_no_nan(sums[1:], sums[:1]))
