"""The learned model, as the root and the step function of a search."""

from functools import partial
from typing import NamedTuple

import tensorflow as tf

from rlapp.agents.muzero.model import Model
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.parts import (
    Estimates,
    Expansion,
    Nest,
    Root,
    Tensors,
    explain_search,
    support_to_scalar,
    where_rows,
)


class Node(NamedTuple):
    state: tf.Tensor  # or an afterstate
    candidates: Nest  # [B, K, ...] if actions are sampled
    is_chance: Nest  # [B] bool, if there is chance


class Planner:
    """With chance, both kinds of node have as many edges as the wider, and the rest are illegal."""

    def __init__(self, model: Model, settings: MuZeroSettings, players: int) -> None:
        self._model, self._actions = model, model.actions
        self._settings = settings
        self._gamma, self._outcomes = settings.gamma, settings.chance_outcomes
        self._alternates = players == 2
        self.width = max(model.actions.width, settings.chance_outcomes)

    def root(self, state: tf.Tensor, mask: tf.Tensor | None, noise: Nest) -> Root:
        """`noise` is that of the sampled actions."""
        outputs, value_logits = self._model.predict(state)
        logits, legal, candidates = self._actions.edges(outputs, mask, noise)
        value = _scalar(value_logits)
        if not self._outcomes:
            return Root(logits, value, Node(state, candidates, ()), legal)
        node = Node(state, candidates, tf.zeros_like(value, tf.bool))
        if legal is not None:  # A finished game has no legal action, and must not get the padding.
            legal |= ~tf.reduce_any(legal, -1, keepdims=True)
        legal = tf.ones_like(logits, tf.bool) if legal is None else legal
        return Root(self._widened(logits), value, node, self._widened(legal))

    def step(self, noise: Nest, node: Node, edge: tf.Tensor) -> Expansion:
        model, actions = self._model, self._actions
        cause = actions.embed(actions.code(self._action(node, edge)))
        if not self._outcomes:
            return self._next_state(node.state, cause, noise)
        # The trees of a batch stand at either kind of node, so both steps are taken.
        outcome = model.embed_outcome(tf.one_hot(edge, self._outcomes))
        decided = self._next_state(node.state, outcome, noise)
        afterstate = model.afterstate(node.state, cause)
        logits, value_logits = model.predict_chance(afterstate)
        is_chance, zeros = ~node.is_chance, tf.zeros_like(decided.value)
        undecided = Expansion(
            zeros,
            zeros + 1.0,
            self._widened(logits),
            _scalar(value_logits),
            Node(afterstate, node.candidates, is_chance),
            self._widened(tf.ones_like(logits, tf.bool)),
        )
        either = where_rows(is_chance, undecided[:-1], decided[:-1])
        return Expansion(*either)._replace(is_chance=is_chance)

    def explain(self, state: tf.Tensor, mask: tf.Tensor | None) -> Estimates:
        root = self.root(state, mask, None)
        if self._settings.simulations:
            found = explain_search(root, partial(self.step, None), self._settings, self._action)
        else:
            logits = root.logits if root.legal is None else tf.where(root.legal, root.logits, -1e9)
            found = Estimates(tf.nn.softmax(logits), root.value)
        by_edge = {name: getattr(found, name) for name in ("probabilities", "q_values", "visits")}
        width = self._actions.width
        found = found._replace(**{k: x[:, :width] for k, x in by_edge.items() if x is not None})
        return self._actions.explain(found, self._model.predict(state)[0], root.state.candidates)

    def _action(self, node: Node, edge: tf.Tensor) -> Tensors:
        return self._actions.pick(node.candidates, tf.minimum(edge, self._actions.width - 1))

    def _next_state(self, state: tf.Tensor, cause: tf.Tensor, noise: Nest) -> Expansion:
        state, reward_logits, again = self._model.advance(state, cause)
        reward = _scalar(reward_logits)
        sign = -1.0 if self._alternates else 1.0
        sign = sign + tf.zeros_like(reward) if again is None else tf.tanh(again / 2)  # 2p - 1
        return Expansion(reward, sign * self._gamma, *self.root(state, None, noise))

    def _widened(self, x: tf.Tensor) -> tf.Tensor:
        return tf.pad(x, [[0, 0], [0, self.width - x.shape[1]]])


def _scalar(logits: tf.Tensor) -> tf.Tensor:
    return support_to_scalar(tf.nn.softmax(logits))
