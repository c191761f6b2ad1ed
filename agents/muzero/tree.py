"""A batch of search trees as flat arrays, updated only along the path that changed.

A node's choice of action depends on its own edges alone, so it changes only when a simulation
passes through the node. Each edge therefore remembers the leaf (node, action) at which a descent
through it would end. A simulation needs no descent: it expands the leaf behind the root's choice,
then climbs once, refreshing the count, Q and leaf of each edge on the way.

B is the batch, N the nodes of a tree (the root is node 0), A the actions, S the state's width.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

_LOWEST_SCORE = -1e38  # Above float32's least value, which `argmax` never picks.


class Node(NamedTuple):
    """One node of each tree, as a selection rule sees it."""

    log_prior: tf.Tensor  # [B, A]
    visits: tf.Tensor  # [B, A] float32
    q: tf.Tensor  # [B, A] reward + discount * the child's mean value; 0 if unvisited
    raw_value: tf.Tensor  # [B, 1] the model's estimate

    @property
    def count(self) -> tf.Tensor:
        """[B, 1] Simulations that reached the node, its own expansion included."""
        return 1.0 + tf.reduce_sum(self.visits, -1, keepdims=True)

    @property
    def value(self) -> tf.Tensor:
        """[B, 1] The mean of the returns of those simulations."""
        returns = tf.reduce_sum(self.visits * self.q, -1, keepdims=True)
        return (self.raw_value + returns) / self.count


class Tree(NamedTuple):
    states: tf.Tensor  # [N, B, S]
    outputs: tf.Tensor  # [N, B, A + 2] log prior, raw value, reward on the way in
    links: tf.Tensor  # [N, B, 3] int32 parent, action from the parent, depth
    edges: tf.Tensor  # [N, B, A, 4] visits, Q, leaf node, leaf action


def plant(state: tf.Tensor, log_prior: tf.Tensor, value: tf.Tensor, size: int) -> Tree:
    """Trees that hold only their roots, with room for `size` nodes."""
    batch, num_actions = tf.shape(state)[0], log_prior.shape[-1]
    # One spare node is the root's parent: trees that finish their climb early write there.
    slots = size + 1
    tree = Tree(
        states=tf.zeros([slots, batch, state.shape[-1]]),
        outputs=tf.zeros([slots, batch, num_actions + 2]),
        links=tf.zeros([slots, batch, 3], tf.int32),
        edges=tf.zeros([slots, batch, num_actions, 4]),
    )
    link = tf.tile([[size, 0, 0]], [batch, 1])
    return _write(tree, 0, state, log_prior, value, tf.zeros_like(value), link)


def read(tree: Tree, node: tf.Tensor) -> Node:
    """Node `node` [B] of each tree."""
    outputs, edges = _gather(tree.outputs, node), _gather(tree.edges, node)
    return Node(outputs[:, :-2], edges[..., 0], edges[..., 1], outputs[:, -2:-1])


def leaf_behind(tree: Tree, node: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The node [B] and untried action [B] at which a descent through this edge ends."""
    edge = tf.cast(_gather(tree.edges, node, action), tf.int32)
    visited = edge[:, 0] > 0
    return tf.where(visited, edge[:, 2], node), tf.where(visited, edge[:, 3], action)


def state_of(tree: Tree, node: tf.Tensor) -> tf.Tensor:
    return _gather(tree.states, node)


def deepest(tree: Tree) -> tf.Tensor:
    return tf.reduce_max(tree.links[..., 2], 0)


def attach(
    tree: Tree,
    index: tf.Tensor,
    parent: tf.Tensor,
    action: tf.Tensor,
    *,
    state: tf.Tensor,
    log_prior: tf.Tensor,
    value: tf.Tensor,
    reward: tf.Tensor,
) -> Tree:
    """Make node `index` (a scalar) of each tree the child of `parent` [B] by `action` [B]."""
    link = tf.stack([parent, action, _gather(tree.links, parent)[:, 2] + 1], -1)
    return _write(tree, index, state, log_prior, value, reward, link)


def back_up(
    tree: Tree, index: tf.Tensor, choose: Callable[[Node], tf.Tensor], discount: float
) -> Tree:
    """Refresh each edge from node `index` up to the root; `choose` picks a node's next action."""

    def climb(levels: tf.Tensor, node: tf.Tensor, edges: tf.Tensor) -> tuple[tf.Tensor, ...]:
        current = tree._replace(edges=edges)
        seen = read(current, node)
        leaf = tf.cast(tf.stack(leaf_behind(current, node, choose(seen)), -1), tf.float32)
        q = _gather(tree.outputs, node)[:, -1:] + discount * seen.value
        link = _gather(tree.links, node)
        edge = _indices(link[:, 0], link[:, 1])
        edges = tf.tensor_scatter_nd_update(edges, edge, tf.concat([seen.count, q, leaf], -1))
        return levels - 1, tf.where(node > 0, link[:, 0], 0), edges

    depth = tree.links[index, :, 2]
    start = (tf.reduce_max(depth), tf.fill(tf.shape(depth), index), tree.edges)
    _, _, edges = tf.while_loop(lambda levels, *_: levels > 0, climb, start)
    return tree._replace(edges=edges)


def _write(
    tree: Tree,
    index: tf.Tensor | int,
    state: tf.Tensor,
    log_prior: tf.Tensor,
    value: tf.Tensor,
    reward: tf.Tensor,
    link: tf.Tensor,
) -> Tree:
    def put(table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.tensor_scatter_nd_update(table, [[index]], rows[None])

    outputs = tf.concat([log_prior, value[:, None], reward[:, None]], -1)
    return Tree(
        put(tree.states, state), put(tree.outputs, outputs), put(tree.links, link), tree.edges
    )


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


def masked_log_softmax(logits: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    return tf.nn.log_softmax(tf.where(legal, logits, -1e30))
