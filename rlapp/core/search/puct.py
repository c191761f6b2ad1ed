"""The pUCT rule of MuZero (Schrittwieser et al., 2020)."""

import tensorflow as tf

from rlapp.configs.search_settings import SearchSettings
from rlapp.core.search.tree import Node, best_action, masked_log_softmax

C_INIT = 1.25
C_BASE = 19652.0
TINY = 1e-30


class Puct:
    def __init__(
        self,
        settings: SearchSettings,
        legal: tf.Tensor,
        noise: dict[str, tf.Tensor] | None,
        temperature: tf.Tensor | float,
    ) -> None:
        self._settings = settings
        self._legal = legal
        self._noise = noise
        self._temperature = tf.cast(temperature, tf.float32)

    def root_log_prior(self, logits: tf.Tensor) -> tf.Tensor:
        """The prior over the legal actions, mixed with Dirichlet noise."""
        log_prior = masked_log_softmax(logits, self._legal)
        if self._noise is None:
            return log_prior
        # At a small concentration every legal action's gamma draw can underflow to 0.
        gammas = tf.where(self._legal, tf.maximum(self._noise["gamma"], TINY), 0.0)
        dirichlet = gammas / tf.reduce_sum(gammas, -1, keepdims=True)
        weight = self._settings.dirichlet_weight
        prior = (1.0 - weight) * tf.exp(log_prior) + weight * dirichlet
        return tf.math.log(tf.maximum(prior, TINY))

    def choose_at_root(self, root: Node, simulation: tf.Tensor) -> tf.Tensor:
        return best_action(self._scores(root), self._legal)

    def choose(self, node: Node) -> tf.Tensor:
        return best_action(self._scores(node), node.legal)

    def conclude(self, root: Node) -> tuple[tf.Tensor, tf.Tensor]:
        """An action drawn in proportion to N_a^(1/T), and the visit shares."""
        most = tf.reduce_max(root.visits, -1, keepdims=True)
        # Among equal counts the score ranks by Q and prior.
        action = best_action(self._scores(root), tf.equal(root.visits, most))
        if self._noise is not None:
            # The Gumbel-max trick, multiplied through by T so that a tiny T cannot overflow.
            scores = tf.math.log(tf.maximum(root.visits, 1.0))
            scores += self._temperature * self._noise["gumbel"]
            action = tf.where(self._temperature > 0, best_action(scores, root.visits > 0), action)
        return action, root.visits / (root.count - 1.0)

    def _scores(self, node: Node) -> tf.Tensor:
        """Q + P sqrt(N) / (1 + N_a) (c1 + ln((N + c2 + 1) / c2)), with Q in [0, 1].

        Q's range is that of the node's value and its visited actions.
        """
        visited, value, count = node.visits > 0, node.value, node.count
        q = tf.where(visited, node.q, value)
        low = tf.minimum(tf.reduce_min(q, -1, keepdims=True), value)
        high = tf.maximum(tf.reduce_max(q, -1, keepdims=True), value)
        q = (q - low) / tf.maximum(high - low, self._settings.min_q_range)
        if self._settings.unvisited_value == "zero":
            q = tf.where(visited, q, 0.0)
        weight = tf.sqrt(count) * (C_INIT + tf.math.log((count + C_BASE + 1.0) / C_BASE))
        return q + weight * tf.exp(node.log_prior) / (1.0 + node.visits)
