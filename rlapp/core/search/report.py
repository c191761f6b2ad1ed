"""What a finished search can say for itself: its visits, its values and its best line."""

from collections.abc import Callable

import tensorflow as tf

from rlapp.configs.search_settings import SearchSettings
from rlapp.core.records import Estimates, Nest, Tensors
from rlapp.core.search import tree as trees
from rlapp.core.search.loop import Root, StepFn, conclude, grow, rule_for


def explain_search(
    root: Root,
    step: StepFn,
    settings: SearchSettings,
    action_of: Callable[[Nest, tf.Tensor], Tensors],
) -> Estimates:
    """Searches as `search` does without noise. `action_of` takes a state and an edge `[B]`."""
    rule = rule_for(root, settings, None, 1.0)
    tree = grow(root, step, rule, settings.simulations)
    top = tf.zeros_like(root.value, tf.int32)
    searched = trees.read(tree, top)
    result = conclude(tree, rule)

    def follow(move: Nest, _: tf.Tensor) -> Nest:
        node = trees.child(tree, *move[:2])
        seen = trees.read(tree, node)
        most = tf.reduce_max(seen.visits, -1, keepdims=True)
        edge = trees.best_action(seen.q, seen.visits == most)
        return node, edge, move[2] & (most[:, 0] > 0) & ~trees.is_end(tree, node)

    def describe(move: Nest) -> Nest:
        node, edge, is_searched = move
        action = action_of(trees.state_of(tree, node), edge)
        return action, is_searched & ~trees.is_chance(tree, node)

    first = (top, result.action, tf.ones_like(top, tf.bool))
    later = tf.scan(follow, tf.range(settings.simulations), first)
    moves = tf.nest.map_structure(lambda x, rest: tf.concat([x[None], rest], 0), first, later)
    dtypes = tf.nest.map_structure(lambda x: x.dtype, describe(first))
    line, in_line = tf.nest.map_structure(
        lambda x: tf.experimental.numpy.swapaxes(x, 0, 1),
        tf.map_fn(describe, moves, fn_output_signature=dtypes),
    )
    return Estimates(
        probabilities=result.policy,
        value=result.policy_value,
        q_values=tf.where(searched.visits > 0, searched.q, searched.value),
        visits=searched.visits,
        best_line=(line, in_line),
    )
