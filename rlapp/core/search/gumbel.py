"""The rule of Gumbel MuZero (Danihelka et al., 2022): sequential halving at the root."""

import math

import tensorflow as tf

from rlapp.configs.search_settings import SearchSettings
from rlapp.core.search.tree import Node, best_action, masked_log_softmax

MIN_Q_RANGE = 1e-8
MIN_PRIOR = 1e-30


def halving_schedule(considered: int, simulations: int) -> list[int]:
    """For each simulation, the visits that the root action it takes must already have.

    Taking the best action with exactly that count visits each survivor in turn, and leaves the
    worse half behind when a phase ends.
    """
    phases = max(1, math.ceil(math.log2(considered)))
    schedule: list[int] = []
    survivors, visits = considered, 0
    while len(schedule) < simulations:
        for _ in range(max(1, simulations // (phases * survivors))):
            schedule += [visits] * survivors
            visits += 1
        survivors = max(min(2, considered), survivors // 2)
    return schedule[:simulations]


class Gumbel:
    def __init__(
        self, settings: SearchSettings, legal: tf.Tensor, noise: dict[str, tf.Tensor] | None
    ) -> None:
        self._settings = settings
        self._legal = legal
        self._gumbel = 0.0 if noise is None else noise["gumbel"]
        most = min(settings.considered_actions, legal.shape[-1])
        schedules = [halving_schedule(m, settings.simulations) for m in range(1, most + 1)]
        considered = tf.minimum(tf.reduce_sum(tf.cast(legal, tf.int32), -1), most)
        # [simulations, B]
        self._schedule = tf.transpose(tf.gather(tf.constant(schedules, tf.float32), considered - 1))

    def root_log_prior(self, logits: tf.Tensor) -> tf.Tensor:
        return masked_log_softmax(logits, self._legal)

    def choose_at_root(self, root: Node, simulation: tf.Tensor) -> tf.Tensor:
        return self._best_with(root, self._schedule[simulation][:, None])

    def choose(self, node: Node) -> tf.Tensor:
        """argmax(pi' - N_a / (1 + sum N)), which makes the visits follow pi'."""
        lag = tf.nn.softmax(self._improved_logits(node)) - node.visits / node.count
        return best_action(lag, node.legal)

    def conclude(self, root: Node) -> tuple[tf.Tensor, tf.Tensor]:
        """The best of the most visited actions, and pi'."""
        action = self._best_with(root, tf.reduce_max(root.visits, -1, keepdims=True))
        return action, tf.exp(masked_log_softmax(self._improved_logits(root), self._legal))

    def _best_with(self, root: Node, visits: tf.Tensor) -> tf.Tensor:
        """The best g + logits + sigma(q) among the legal actions with `visits` [B, 1] visits."""
        scores = self._gumbel + self._improved_logits(root)
        return best_action(scores, self._legal & tf.equal(root.visits, visits))

    def _improved_logits(self, node: Node) -> tf.Tensor:
        """logits + sigma(completed Q), where unvisited actions take the mixed value."""
        visited, count = node.visits > 0, node.count
        prior = tf.where(visited, tf.maximum(tf.exp(node.log_prior), MIN_PRIOR), 0.0)
        mass = tf.maximum(tf.reduce_sum(prior, -1, keepdims=True), MIN_PRIOR)
        mean_q = tf.reduce_sum(prior * node.q, -1, keepdims=True) / mass
        q = tf.where(visited, node.q, (node.raw_value + (count - 1.0) * mean_q) / count)
        if self._settings.rescale_q:
            low = tf.reduce_min(q, -1, keepdims=True)
            q = (q - low) / tf.maximum(tf.reduce_max(q, -1, keepdims=True) - low, MIN_Q_RANGE)
        most = tf.reduce_max(node.visits, -1, keepdims=True)
        return node.log_prior + (self._settings.c_visit + most) * self._settings.c_scale * q
