"""Batched tree search in plain TensorFlow ops, for the caller to trace and compile with XLA.

The search knows the model only as a root output and a step function. B is the batch (it may be
unknown when traced), A the actions, S the width of the model's state.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rlapp.agents.muzero import tree as trees
from rlapp.agents.muzero.gumbel import Gumbel
from rlapp.agents.muzero.puct import Puct
from rlapp.agents.muzero.settings import MuZeroSettings


class Root(NamedTuple):
    logits: tf.Tensor  # [B, A]
    value: tf.Tensor  # [B]
    state: tf.Tensor  # [B, S] float32
    legal: tf.Tensor | None = None  # [B, A] bool


class Expansion(NamedTuple):
    reward: tf.Tensor  # [B] for the one who moved
    logits: tf.Tensor  # [B, A]
    value: tf.Tensor  # [B] for the one to move
    state: tf.Tensor  # [B, S]


StepFn = Callable[[tf.Tensor, tf.Tensor], Expansion]
"""The model: (state [B, S], action [B] int32) -> what follows."""


class SearchResult(NamedTuple):
    action: tf.Tensor  # [B] int32
    policy: tf.Tensor  # [B, A] the training target; exactly 0 on illegal actions
    value: tf.Tensor  # [B] the root's searched value
    depth: tf.Tensor  # [B] float32, of the deepest node


def draw_noise(
    settings: MuZeroSettings, key: tf.Tensor, shape: tuple[int, ...], num_actions: int
) -> dict[str, tf.Tensor]:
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
    settings: MuZeroSettings,
    *,
    discount: float,
    noise: dict[str, tf.Tensor] | None,
    temperature: tf.Tensor | float = 1.0,
) -> SearchResult:
    """Search from each root, which gets the result that it would get alone.

    `discount` is -gamma when two players alternate. `noise` is a [B, A] slice of `draw_noise`;
    None makes the search greedy. Only pUCT reads `temperature`, which may be 0. A root with no
    legal action, such as a finished game, is searched as if all were legal.
    """
    legal = tf.ones_like(root.logits, tf.bool)
    if root.legal is not None:
        legal = root.legal | ~tf.reduce_any(root.legal, -1, keepdims=True)
    rule = (
        Puct(settings, legal, noise, temperature)
        if settings.search == "puct"
        else Gumbel(settings, legal, noise)
    )
    tree = grow(root, step, rule, settings.simulations, discount)
    searched = trees.read(tree, tf.zeros_like(root.value, tf.int32))
    action, policy = rule.conclude(searched)
    depth = tf.cast(trees.deepest(tree), tf.float32)
    return SearchResult(action, policy, searched.value[:, 0], depth)


def grow(
    root: Root, step: StepFn, rule: Puct | Gumbel, simulations: int, discount: float
) -> trees.Tree:
    """The finished trees, in which simulation i made node i + 1."""
    top = tf.zeros_like(root.value, tf.int32)

    def simulate(simulation: tf.Tensor, tree: trees.Tree) -> tuple[tf.Tensor, trees.Tree]:
        first_action = rule.choose_at_root(trees.read(tree, top), simulation)
        parent, action = trees.leaf_behind(tree, top, first_action)
        child = step(trees.state_of(tree, parent), action)
        index = simulation + 1
        grown = trees.attach(
            tree,
            index,
            parent,
            action,
            state=child.state,
            log_prior=tf.nn.log_softmax(child.logits),
            value=child.value,
            reward=child.reward,
        )
        return index, trees.back_up(grown, index, rule.choose, discount)

    tree = trees.plant(root.state, rule.root_log_prior(root.logits), root.value, simulations + 1)
    _, tree = tf.while_loop(lambda simulation, _: simulation < simulations, simulate, (0, tree))
    return tree
