"""Batched tree search in plain TensorFlow ops, for the caller to trace and compile with XLA.

The search knows its model only as a root and a step function. B is the batch (it may be unknown
when traced), and A the most actions or outcomes that a node has.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rlapp.configs.search_settings import SearchSettings
from rlapp.core.records import Nest, Tensors
from rlapp.core.search import tree as trees
from rlapp.core.search.gumbel import Gumbel
from rlapp.core.search.puct import Puct


class Root(NamedTuple):
    logits: tf.Tensor  # [B, A]
    value: tf.Tensor  # [B]
    state: Nest  # [B, ...]
    legal: tf.Tensor | None = None  # [B, A] bool


class Expansion(NamedTuple):
    """Where an action leads. Its Q is `reward + discount * value`."""

    reward: tf.Tensor  # [B] for the one who moved
    discount: tf.Tensor | float  # [B]: 0 at an end, and negative where the turn passes
    logits: tf.Tensor  # [B, A]
    value: tf.Tensor  # [B] for the one to move
    state: Nest  # [B, ...]
    legal: tf.Tensor | None = None  # [B, A] bool
    is_chance: tf.Tensor | None = None  # [B] bool: if so, `logits` are those of outcomes


StepFn = Callable[[Nest, tf.Tensor], Expansion]
"""The model: (state, action or outcome [B] int32) -> what follows."""


class SearchResult(NamedTuple):
    action: tf.Tensor  # [B] int32
    policy: tf.Tensor  # [B, A] the training target; exactly 0 on illegal actions
    value: tf.Tensor  # [B] the mean return of all simulations
    depth: tf.Tensor  # [B] float32, of the deepest node
    # [B] The return of following `policy`. Unlike `value`, it is not lowered by trying bad moves.
    policy_value: tf.Tensor


def draw_search_noise(
    settings: SearchSettings, key: tf.Tensor, shape: tuple[int, ...], num_actions: int
) -> Tensors:
    """Noise for `search`, each entry [*shape, A]. Call it outside XLA, which cannot draw gammas.

    The gammas are left unnormalised, so that the search can make of them a Dirichlet draw over
    the legal actions alone.
    """
    gumbel_key, gamma_key = tf.unstack(tf.random.split(key, 2))
    full_shape = [*shape, num_actions]
    uniform = tf.random.stateless_uniform(full_shape, gumbel_key)
    noise = {"gumbel": -tf.math.log(-tf.math.log(tf.maximum(uniform, 1e-20)))}
    if settings.search == "puct":
        noise["gamma"] = tf.random.stateless_gamma(full_shape, gamma_key, settings.dirichlet_alpha)
    return noise


def search(
    root: Root,
    step: StepFn,
    settings: SearchSettings,
    noise: Tensors | None,
    temperature: tf.Tensor | float = 1.0,
) -> SearchResult:
    """Search from each root, which gets the result that it would get alone.

    `noise` is a [B, A] slice of `draw_search_noise`; None makes the search greedy. Only pUCT reads
    `temperature`, which may be 0. A node with no legal action, such as a finished game, is searched
    as if all were legal.
    """
    rule = rule_for(root, settings, noise, temperature)
    return conclude(grow(root, step, rule, settings.simulations), rule)


def rule_for(
    root: Root, settings: SearchSettings, noise: Tensors | None, temperature: tf.Tensor | float
) -> Puct | Gumbel:
    legal = tf.ones_like(root.logits, tf.bool) if root.legal is None else _opened(root.legal)
    if settings.search == "puct":
        return Puct(settings, legal, noise, temperature)
    return Gumbel(settings, legal, noise)


def conclude(tree: trees.Tree, rule: Puct | Gumbel) -> SearchResult:
    searched = trees.read(tree, tf.zeros_like(tree.links[0, :, 0]))
    action, policy = rule.conclude(searched)
    depth = tf.cast(trees.deepest(tree), tf.float32)
    q = tf.where(searched.visits > 0, searched.q, searched.value)
    return SearchResult(action, policy, searched.value[:, 0], depth, tf.reduce_sum(policy * q, -1))


def grow(root: Root, step: StepFn, rule: Puct | Gumbel, simulations: int) -> trees.Tree:
    """The finished trees, in which simulation i made node i + 1."""
    top, zeros = tf.zeros_like(root.value, tf.int32), tf.zeros_like(root.value)

    def simulate(simulation: tf.Tensor, tree: trees.Tree) -> tuple[tf.Tensor, trees.Tree]:
        first_action = rule.choose_at_root(trees.read(tree, top), simulation)
        parent, action = trees.leaf_behind(tree, top, first_action)
        child = step(trees.state_of(tree, parent), action)
        legal = None if child.legal is None else _opened(child.legal)
        has_chance, index = child.is_chance is not None, simulation + 1
        node = trees.NewNode(
            child.state,
            trees.masked_log_softmax(child.logits, legal),
            child.value,
            child.reward,
            child.discount + zeros,
            tf.cast(child.is_chance, tf.float32) if has_chance else zeros,
        )
        grown = trees.attach(tree, index, parent, action, node)
        return index, trees.back_up(grown, index, rule.choose, has_chance)

    tree = trees.plant(root.state, rule.root_log_prior(root.logits), root.value, simulations + 1)
    _, tree = tf.while_loop(lambda simulation, _: simulation < simulations, simulate, (0, tree))
    return tree


def _opened(legal: tf.Tensor) -> tf.Tensor:
    return legal | ~tf.reduce_any(legal, -1, keepdims=True)
