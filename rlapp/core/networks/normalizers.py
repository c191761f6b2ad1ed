"""Running statistics that standardise observations and scale rewards.

Each has `measure`, whose sums can be added across replicas, and `update`, which takes them in.
Only the learner calls these, so evaluation leaves the statistics alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlapp.configs.schema import Config
from rlapp.core.networks.sets import rows_in_use
from rlapp.core.records import Tensors
from rlapp.spaces.description import ENCODING, MASK, STATE, EnvDescription, Leaf
from rlapp.spaces.images import normalized_as_images
from rlapp.spaces.packing import Packing
from rlapp.spaces.sets import beside_sets, set_leaves

_CLIP = 10.0
_VARIANCE_FLOOR = 1e-8  # Before encoding 3.
_RARE_SHARE = 0.7  # Below 0.8, so that a normal input keeps its own deviation.
_ROUNDING = 2.0**-23  # Of float32: an input that varies by less, for its size, is constant.
_LEAST_VARIANCE = 1e-70  # Keeps the scale finite in float32.


class Sums(NamedTuple):
    """Float64 sums of a batch's distances from a reference point."""

    weight: tf.Tensor
    first: tf.Tensor
    second: tf.Tensor

    @classmethod
    def of(cls, x: tf.Tensor, weight: tf.Tensor | None = None) -> "Sums":
        """Sums over the first axis of `x`, whose rows `weight` `[N]` weighs."""
        x = tf.cast(x, tf.float64)
        if weight is None:
            total, weighted = tf.constant(x.shape[0], tf.float64), x
        else:
            weight = tf.cast(weight, tf.float64)
            total = tf.reduce_sum(weight)
            weighted = tf.reshape(weight, [-1] + [1] * (x.shape.rank - 1)) * x
        return cls(total, tf.reduce_sum(weighted, axis=0), tf.reduce_sum(weighted * x, axis=0))

    def standardize(self, x: tf.Tensor) -> tf.Tensor:
        """`x` less the mean, over the deviation. A batch of one gives 0."""
        mean = tf.math.divide_no_nan(self.first, self.weight)
        variance = tf.math.divide_no_nan(self.second, self.weight) - tf.square(mean)
        std = tf.sqrt(tf.nn.relu(variance)) + 1e-8
        return (x - tf.cast(mean, tf.float32)) / tf.cast(std, tf.float32)


class RunningMoments:
    """The mean and variance of all that it has seen."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self.count = tf.Variable(tf.zeros([], tf.float64), trainable=False)
        self.mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    def measure(self, x: tf.Tensor, weight: tf.Tensor | None = None) -> Sums:
        # Distances from the current mean keep their precision far from zero.
        x = tf.reshape(tf.cast(x, tf.float64), [-1, *self._shape]) - self.mean
        return Sums.of(x, None if weight is None else tf.reshape(weight, [-1]))

    def update(self, sums: Sums) -> None:
        count = self.count + sums.weight
        shift = tf.math.divide_no_nan(sums.first, count)
        spread = tf.math.divide_no_nan(self.variance * self.count + sums.second, count)
        self.variance.assign(tf.nn.relu(spread - tf.square(shift)))
        self.mean.assign_add(shift)
        self.count.assign(count)

    def state(self) -> dict[str, tf.Variable]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}


class _Standardizer(RunningMoments):
    """Keeps float32 copies of its statistics, for speed and for runtimes without float64."""

    def __init__(self, shape: tuple[int, ...], encoding: int, is_of_set: bool = False) -> None:
        super().__init__(shape)
        self._is_of_set = is_of_set  # Its padding is then left out.
        self._offset = tf.Variable(tf.zeros(shape), trainable=False)
        self._scale = tf.Variable(tf.ones(shape), trainable=False)
        self._distance = None  # The mean absolute deviation.
        if encoding >= 3:
            self._distance = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value((x - self._offset) * self._scale, -_CLIP, _CLIP)

    def measure_all(self, x: tf.Tensor) -> tuple[Sums, tf.Tensor]:
        rows = tf.reshape(x, [-1, *self._shape])
        weight = rows_in_use(rows)[:, 0] if self._is_of_set else None
        sums = self.measure(x, weight)
        first_mean = self.mean + tf.math.divide_no_nan(sums.first, sums.weight)
        centre = tf.where(self.count > 0, self.mean, first_mean)
        return sums, Sums.of(tf.abs(rows - centre), weight).first

    def update_all(self, sums: Sums, distances: tf.Tensor) -> None:
        self.update(sums)
        if self._distance is not None:
            change = distances - sums.weight * self._distance
            self._distance.assign_add(tf.math.divide_no_nan(change, self.count))

    def refresh(self) -> None:
        variance = self.variance + _VARIANCE_FLOOR
        if self._distance is not None:
            # An input that is nearly always the same has a tiny variance, and its rare values would
            # be magnified. Variance over mean distance is about half the size of those values, and
            # for a normal input 1.25 deviations.
            typical = _RARE_SHARE * tf.math.divide_no_nan(self.variance, self._distance)
            varies = self.variance > tf.square(_ROUNDING * self.mean) + _LEAST_VARIANCE
            constant = tf.maximum(tf.square(self.mean), 1.0)
            variance = tf.where(varies, tf.maximum(self.variance, tf.square(typical)), constant)
        self._offset.assign(tf.cast(self.mean, tf.float32))
        self._scale.assign(tf.cast(tf.math.rsqrt(variance), tf.float32))

    def state(self) -> dict[str, tf.Variable]:
        state = {**super().state(), "offset": self._offset, "scale": self._scale}
        return state if self._distance is None else state | {"distance": self._distance}


class ObservationNormalizer:
    """Standardises each leaf that holds quantities; choices and uint8 pixels pass unchanged."""

    def __init__(self, description: EnvDescription, config: Config) -> None:
        self._leaves: dict[str, _Standardizer] = {}
        self._pooled: dict[str, tuple[str, ...]] = {}
        images = normalized_as_images(description, config)
        sets = {leaf.name for leaf in set_leaves(description, config)}
        unread = beside_sets(description, config)
        leaves = [leaf for leaf in Packing(description).leaves if leaf.name not in unread]
        if description.state_size:
            leaves.append(Leaf(STATE, spaces.Box(-np.inf, np.inf, (description.state_size,))))
        for leaf in leaves if config.normalize.observations else ():
            is_image = leaf.name in images
            is_bytes = leaf.observation_dtype == "uint8"
            is_binary = is_bytes and leaf.bounds[1].max() <= 1
            if leaf.observation_dtype != "int64" and not is_binary and not (is_image and is_bytes):
                # One statistic serves a whole image, as one filter does, and all rows of a set.
                is_set = leaf.name in sets
                shape = () if is_image else leaf.shape[is_set:]
                self._leaves[leaf.name] = _Standardizer(shape, description.encoding, is_set)

    def __call__(self, observation: Tensors) -> Tensors:
        return {
            name: self._leaves[name](tf.cast(x, tf.float32)) if name in self._leaves else x
            for name, x in observation.items()
            if name != MASK
        }

    def pool(self, *names: str) -> None:
        """Has leaves of one shape share their statistics, as their values will change places."""
        self._pooled |= dict.fromkeys(names, names)

    def measure(self, observation: Tensors) -> dict[str, tuple[Sums, tf.Tensor]]:
        def values(name: str) -> tf.Tensor:
            names = self._pooled.get(name, (name,))
            return tf.concat([tf.cast(observation[each], tf.float64) for each in names], axis=0)

        return {name: leaf.measure_all(values(name)) for name, leaf in self._leaves.items()}

    def update(self, sums: dict[str, tuple[Sums, tf.Tensor]]) -> None:
        """Observations are standardised as before, until `refresh`."""
        for name, leaf in self._leaves.items():
            leaf.update_all(*sums[name])

    def refresh(self) -> None:
        for leaf in self._leaves.values():
            leaf.refresh()

    def state(self) -> dict[str, dict[str, tf.Variable]]:
        return {name: leaf.state() for name, leaf in self._leaves.items()}


class RewardNormalizer:
    """Divides rewards by a running scale, so that their units do not matter.

    By `returns`, the scale is the deviation of the discounted return so far in the episode. By
    `rewards`, it is the root mean square of the rewards that are not zero, which settles sooner
    and leaves rewards of 1 as they are.
    """

    def __init__(self, by: str | None, encoding: int = ENCODING) -> None:
        self._by = by
        self._is_recent = encoding >= 3  # Older weights have no place for limits or for an offset.
        self._per_step: RunningMoments | None = None  # Of the reward, and of both kinds of end.
        self._moments = RunningMoments(())
        self._limits: tuple[float, float] | None = None

    def __call__(self, reward: tf.Tensor) -> tf.Tensor:
        return reward / self.scale()

    def keep_within(self, reward: float, value: float) -> bool:
        """Keeps the scale large enough for rewards and returns to fit these limits, if it may."""
        if self._by is not None and self._is_recent:
            self._limits = (reward, value)
            self._least_scale = tf.Variable(0.0, dtype=tf.float64, trainable=False)
        return self._limits is not None

    def value_offset(self, gamma: float) -> Callable[[], tf.Tensor | float]:
        """For a critic to add to its output: the mean value, if time limits cut the horizon short.

        Only bootstrapping could find this level, and slowly. Until it has, states near a time limit
        seem to differ from the others, and the policy seeks out or shuns whatever marks them.
        """
        if not self._is_recent or gamma == 1:
            return lambda: 0.0
        self._per_step, self._gamma = RunningMoments((3,)), gamma
        self._offset = tf.Variable(0.0, trainable=False)
        return self._offset.read_value

    def scale(self) -> tf.Tensor:
        if self._by is None:
            return tf.constant(1.0)
        # A little of the mean keeps the scale sane where every return is the same.
        mean_share = 1.0 if self._by == "rewards" else 1e-4
        square = self._moments.variance + mean_share * tf.square(self._moments.mean)
        scale = tf.where(square > 0, tf.sqrt(square), tf.ones_like(square))
        return tf.cast(tf.maximum(scale, self._least_scale) if self._limits else scale, tf.float32)

    def measure(
        self, reward: tf.Tensor, discounted_return: tf.Tensor, *ends: tf.Tensor
    ) -> list[Sums]:
        """`ends` are `terminated` and `truncated`, which only `value_offset` needs."""
        if self._by == "rewards":
            sums = [self._moments.measure(reward, weight=reward != 0.0)]
        else:
            sums = [self._moments.measure(discounted_return)]
        if self._limits:
            sizes = zip((reward, discounted_return), self._limits, strict=True)
            needed = tf.reduce_max([tf.abs(x) / limit for x, limit in sizes])
            sums.append(Sums.of(needed[None]))
        if self._per_step:
            steps = tf.stack([reward, *(tf.cast(x, reward.dtype) for x in ends)], axis=-1)
            sums.append(self._per_step.measure(steps))
        return sums

    def update(self, sums: list[Sums]) -> None:
        self._moments.update(sums[0])
        if self._limits:
            # Replicas can only add. This is the need of one alone, and near the greatest of many.
            needed = tf.math.divide_no_nan(sums[1].second, sums[1].first)
            self._least_scale.assign(tf.maximum(self._least_scale, needed))
        if self._per_step:
            self._per_step.update(sums[-1])
            reward, terminations, truncations = tf.unstack(tf.cast(self._per_step.mean, tf.float32))
            fading = 1.0 - self._gamma * (1.0 - terminations)  # Of a step's weight in a value.
            # Longer episodes find the level themselves, and may owe their exploration to a 0.
            share = tf.clip_by_value(truncations / fading - 1.0, 0.0, 1.0)
            self._offset.assign(share * self(reward) / fading)

    def state(self) -> dict[str, tf.Variable]:
        state: dict[str, Any] = self._moments.state()
        if self._per_step:
            state |= {"per_step": self._per_step.state(), "offset": self._offset}
        return state | ({"least_scale": self._least_scale} if self._limits else {})
