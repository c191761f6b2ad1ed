"""A reward for novelty, by counting hashed observations (Tang et al., 2017).

bonus = 1 / sqrt(visits in the run), and only for an episode's first visit. So it pays to move on
within an episode, as well as to reach what earlier episodes did not.
"""

import numpy as np
import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.networks.normalizers import RunningMoments
from rlapp.core.networks.subnetwork import flattened
from rlapp.core.records import Nest, Tensors, Transition, merge_axes
from rlapp.spaces.images import convolved_images
from rlapp.spaces.packing import Packing

# Of a first sight, beside returns whose deviation is 1. Among quantities, many steps seem new.
_WEIGHT, _WEIGHT_WITH_QUANTITIES = 0.2, 0.03
_COUNTS, _VISITS = 524_287, 131_071  # Entries of the two tables: primes, to spread the hashes.
_MOST_AXES = 8  # Quantities are projected onto this many, and told apart by cells of a grid.


class Novelty:
    """Its methods are plain TensorFlow ops, for a CPU. Each replica counts for itself."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._rng = agent, np.random.default_rng(0)
        images = convolved_images(agent.description, agent.config)
        pictures = {name for name, form in images.items() if form.large}
        leaves = Packing(agent.description).leaves
        self._exact = {
            leaf.name: self._multipliers(leaf.size)
            for leaf in leaves
            if leaf.observation_dtype != "float32" and leaf.name not in pictures
        }
        self._quantities = [leaf for leaf in leaves if leaf.name not in self._exact]
        size = sum(leaf.size for leaf in self._quantities)
        self._axes = np.linalg.qr(self._rng.normal(size=(size, min(size, _MOST_AXES))))[0]
        self._of_cells = self._multipliers(self._axes.shape[1])
        self._of_episode = self._multipliers(2)
        self._moments = RunningMoments(self._axes.shape[1:])
        self._counts = tf.Variable(tf.zeros([_COUNTS]), trainable=False)
        self._visits = tf.Variable(tf.zeros([_VISITS], tf.int64), trainable=False)
        self._episodes = tf.Variable(tf.zeros([agent.config.num_envs], tf.int64), trainable=False)
        self._fade = tf.Variable(1.0, trainable=False)

    def visit(self, steps: Transition, progress: tf.Tensor) -> tf.Tensor:
        """Counts a rollout, and returns its bonuses `[T, B]`, from 0 to 1."""
        code = self._hash(merge_axes(steps.next_observation))
        self._counts.scatter_add(tf.IndexedSlices(tf.ones(code.shape), code % _COUNTS))
        rarity = self._counts.sparse_read(code % _COUNTS) ** -0.5  # `rsqrt` may be inexact.
        bonus = tf.where(self._is_first_visit(code, steps.ended), rarity, 0.0)
        self._fade.assign(1.0 - progress)
        return tf.reshape(bonus, steps.reward.shape)

    def weight(self) -> tf.Tensor:
        """Today's worth of a bonus of 1, in the reward's own units."""
        weight = _WEIGHT_WITH_QUANTITIES if self._quantities else _WEIGHT
        return weight * self._fade * self._agent.reward_normalizer.scale()

    def state(self) -> Nest:
        tables = {"counts": self._counts, "visits": self._visits, "episodes": self._episodes}
        return tables | {"fade": self._fade, "moments": self._moments.state()}

    def _hash(self, observation: Tensors) -> tf.Tensor:
        """`[N]` int64. The sums overflow, as those of a hash do."""
        parts = [(observation[name], numbers) for name, numbers in self._exact.items()]
        if self._quantities:
            parts.append((self._cells(observation), self._of_cells))
        whole = (tf.cast(tf.reshape(x, [x.shape[0], -1]), tf.int64) * y for x, y in parts)
        return tf.add_n([tf.reduce_sum(x, axis=1) for x in whole])

    def _cells(self, observation: Tensors) -> tf.Tensor:
        seen, moments = self._agent.observation_normalizer(observation), self._moments
        values = tf.concat([flattened(seen[leaf.name]) for leaf in self._quantities], axis=1)
        point = tf.cast(values @ self._axes.astype(np.float32), tf.float64)
        moments.update(moments.measure(point))
        # In more dimensions cells are wider, or no two steps would share one.
        width = tf.sqrt(moments.variance) * self._axes.shape[1] / _MOST_AXES
        return tf.floor(tf.math.divide_no_nan(point - moments.mean, width))

    def _is_first_visit(self, code: tf.Tensor, ended: tf.Tensor) -> tf.Tensor:
        ends = tf.cast(ended, tf.int64)
        episode = self._episodes + tf.cumsum(ends, exclusive=True)
        self._episodes.assign_add(tf.reduce_sum(ends, axis=0))
        row = tf.range(1, ended.shape[1] + 1, dtype=tf.int64)
        visit = code + tf.reshape(episode * self._of_episode[0] + row * self._of_episode[1], [-1])
        distinct, group = tf.unique(visit)
        order = tf.range(visit.shape[0])
        earliest = tf.math.unsorted_segment_min(order, group, tf.size(distinct))
        is_new = self._visits.sparse_read(visit % _VISITS) != visit
        # Of visits that share an entry, the greatest is kept: `scatter_update` promises no order.
        self._visits.scatter_update(tf.IndexedSlices(tf.int64.min + 0 * visit, visit % _VISITS))
        self._visits.scatter_max(tf.IndexedSlices(visit, visit % _VISITS))
        return is_new & (order == tf.gather(earliest, group))

    def _multipliers(self, count: int) -> np.ndarray:
        return self._rng.integers(2**62, size=count) | 1
