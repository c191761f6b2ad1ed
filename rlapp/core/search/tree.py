"""A batch of search trees as flat arrays, updated only along the path that changed.

A node's choice of action depends on its own edges alone, so it changes only when a simulation
passes through the node. Each edge therefore remembers the leaf (node, action) at which a descent
through it would end. A simulation needs no descent: it expands the leaf behind the root's choice,
then climbs once, refreshing the count, Q and leaf of each edge on the way.

B is the batch, N the nodes of a tree (the root is node 0), A the actions or outcomes.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rlapp.core.records import Nest

_ILLEGAL = -1e30  # The log prior of an action that cannot be taken.
_LOWEST_SCORE = -1e38  # Above float32's least value, which `argmax` never picks.


class Node(NamedTuple):
    """One node of each tree, as a selection rule sees it."""

    log_prior: tf.Tensor  # [B, A]
    visits: tf.Tensor  # [B, A] float32
    q: tf.Tensor  # [B, A] reward + discount * the child's mean value; 0 if unvisited
    raw_value: tf.Tensor  # [B, 1] the model's estimate

    @property
    def legal(self) -> tf.Tensor:
        """[B, A] Below the root, which has a mask of its own."""
        return tf.not_equal(self.log_prior, _ILLEGAL)

    @property
    def count(self) -> tf.Tensor:
        """[B, 1] Simulations that reached the node, its own expansion included."""
        return 1.0 + tf.reduce_sum(self.visits, -1, keepdims=True)

    @property
    def value(self) -> tf.Tensor:
        """[B, 1] The mean of the returns of those simulations."""
        returns = tf.reduce_sum(self.visits * self.q, -1, keepdims=True)
        return (self.raw_value + returns) / self.count


class NewNode(NamedTuple):
    state: Nest  # [B, ...]
    log_prior: tf.Tensor  # [B, A]
    value: tf.Tensor  # [B]
    reward: tf.Tensor  # [B] on the way in
    discount: tf.Tensor  # [B] on the way in
    is_chance: tf.Tensor  # [B] float32


class Tree(NamedTuple):
    states: Nest  # [N, B, ...]
    outputs: tf.Tensor  # [N, B, A + 4] a `NewNode` after its state, field by field
    links: tf.Tensor  # [N, B, 3] int32 parent, action from the parent, depth
    edges: tf.Tensor  # [N, B, A, 4] visits, Q, leaf node, leaf action


def plant(state: Nest, log_prior: tf.Tensor, value: tf.Tensor, size: int) -> Tree:
    """Trees that hold only their roots, with room for `size` nodes."""
    batch, num_actions = tf.shape(value)[0], log_prior.shape[-1]
    # One spare node is the root's parent: trees that finish their climb early write there.
    slots = size + 1
    tree = Tree(
        states=tf.nest.map_structure(
            lambda x: tf.zeros([slots, batch, *x.shape[1:]], x.dtype), state
        ),
        outputs=tf.zeros([slots, batch, num_actions + 4]),
        links=tf.zeros([slots, batch, 3], tf.int32),
        edges=tf.zeros([slots, batch, num_actions, 4]),
    )
    root = NewNode(state, log_prior, value, *[tf.zeros_like(value)] * 3)
    return _write(tree, 0, root, tf.tile([[size, 0, 0]], [batch, 1]))


def read(tree: Tree, node: tf.Tensor) -> Node:
    """Node `node` [B] of each tree."""
    outputs, edges = _gather(tree.outputs, node), _gather(tree.edges, node)
    return Node(outputs[:, :-4], edges[..., 0], edges[..., 1], outputs[:, -4:-3])


def leaf_behind(tree: Tree, node: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The node [B] and untried action [B] at which a descent through this edge ends."""
    edge = tf.cast(_gather(tree.edges, node, action), tf.int32)
    visited = edge[:, 0] > 0
    return tf.where(visited, edge[:, 2], node), tf.where(visited, edge[:, 3], action)


def state_of(tree: Tree, node: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda table: _gather(table, node), tree.states)


def child(tree: Tree, node: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """The node [B] that this edge leads to, or the root if it is untried."""
    leads_there = (tree.links[..., 0] == node) & (tree.links[..., 1] == action)
    return tf.argmax(tf.cast(leads_there, tf.float32), 0, tf.int32)


def is_chance(tree: Tree, node: tf.Tensor) -> tf.Tensor:
    return _gather(tree.outputs, node)[:, -1] > 0


def is_end(tree: Tree, node: tf.Tensor) -> tf.Tensor:
    """Whether nothing counts after the step into `node` [B]. The root's discount is 0 too."""
    return _gather(tree.outputs, node)[:, -2] == 0


def deepest(tree: Tree) -> tf.Tensor:
    return tf.reduce_max(tree.links[..., 2], 0)


def attach(
    tree: Tree, index: tf.Tensor, parent: tf.Tensor, action: tf.Tensor, node: NewNode
) -> Tree:
    """Make node `index` (a scalar) of each tree the child of `parent` [B] by `action` [B]."""
    link = tf.stack([parent, action, _gather(tree.links, parent)[:, 2] + 1], -1)
    return _write(tree, index, node, link)


def back_up(
    tree: Tree, index: tf.Tensor, choose: Callable[[Node], tf.Tensor], has_chance: bool
) -> Tree:
    """Refresh each edge from node `index` up to the root; `choose` picks a node's next action."""

    def climb(levels: tf.Tensor, node: tf.Tensor, edges: tf.Tensor) -> tuple[tf.Tensor, ...]:
        current = tree._replace(edges=edges)
        seen, outputs = read(current, node), _gather(tree.outputs, node)
        choice = choose(seen)
        if has_chance:  # Outcomes are visited in proportion to their probabilities.
            outcome = best_action(seen.log_prior - tf.math.log1p(seen.visits), seen.legal)
            choice = tf.where(outputs[:, -1] > 0, outcome, choice)
        leaf = tf.cast(tf.stack(leaf_behind(current, node, choice), -1), tf.float32)
        reward, discount = outputs[:, -3:-2], outputs[:, -2:-1]
        q = reward + tf.where(discount == 0, 0.0, discount * seen.value)
        link = _gather(tree.links, node)
        edge = _indices(link[:, 0], link[:, 1])
        edges = tf.tensor_scatter_nd_update(edges, edge, tf.concat([seen.count, q, leaf], -1))
        return levels - 1, tf.where(node > 0, link[:, 0], 0), edges

    depth = tree.links[index, :, 2]
    start = (tf.reduce_max(depth), tf.fill(tf.shape(depth), index), tree.edges)
    _, _, edges = tf.while_loop(lambda levels, *_: levels > 0, climb, start)
    return tree._replace(edges=edges)


def _write(tree: Tree, index: tf.Tensor | int, node: NewNode, link: tf.Tensor) -> Tree:
    def put(table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.tensor_scatter_nd_update(table, [[index]], rows[None])

    outputs = tf.concat([node.log_prior, tf.stack(node[2:], -1)], -1)
    states = tf.nest.map_structure(put, tree.states, node.state)
    return Tree(states, put(tree.outputs, outputs), put(tree.links, link), tree.edges)


def _indices(node: tf.Tensor, *action: tf.Tensor) -> tf.Tensor:
    return tf.stack([node, tf.range(tf.shape(node)[0]), *action], -1)


def _gather(table: tf.Tensor, node: tf.Tensor, *action: tf.Tensor) -> tf.Tensor:
    return tf.gather_nd(table, _indices(node, *action))


def best_action(scores: tf.Tensor, among: tf.Tensor | None = None) -> tf.Tensor:
    """The best of the actions `among`, even if their scores are NaN."""
    scores = tf.where(scores > _LOWEST_SCORE, scores, _LOWEST_SCORE)
    if among is not None:
        scores = tf.where(among, scores, -float("inf"))
    return tf.argmax(scores, -1, tf.int32)


def masked_log_softmax(logits: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    if legal is None:
        return tf.nn.log_softmax(logits)
    return tf.where(legal, tf.nn.log_softmax(tf.where(legal, logits, _ILLEGAL)), _ILLEGAL)
