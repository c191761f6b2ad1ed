"""The records that pass between the collector, the buffer and agents.

Shapes: `T` steps of a rollout, `B` environments or samples, `A` discrete choices.
"""

from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

Nest: TypeAlias = Any  # Tensors in dicts and tuples, to any depth.
Tensors: TypeAlias = dict[str, tf.Tensor]


class Decision(NamedTuple):
    """What an agent returns for a batch of observations."""

    action: Tensors  # [B, ...] in the agent's units: see `actions.py`
    carry: Nest = ()  # [B, ...] for the episode's next step, such as a recurrent state
    extras: Nest = ()  # [B, ...] whatever the agent wants back when it learns


class Transition(NamedTuple):
    """One recorded step. A rollout stacks these as `[T, B, ...]`."""

    observation: Tensors
    action: Tensors  # as the agent decided it
    reward: tf.Tensor
    next_observation: Tensors  # the true successor, also at an episode's end
    terminated: tf.Tensor
    truncated: tf.Tensor
    extras: Nest
    # Only where rows may be idle: 0 if this is a copy that fills such a gap (`gaps.py`), else 1.
    weight: Nest = ()
    # Only if `description.names_turns`: whether the one who moved is to move again.
    moves_again: Nest = ()

    @property
    def ended(self) -> tf.Tensor:
        return self.terminated | self.truncated


class Rollout(NamedTuple):
    """What a learner is given."""

    steps: Transition  # [T, B, ...]
    discounted_return: tf.Tensor  # [T, B] of each episode so far, for the reward normaliser
    restarted: Nest = ()  # [B] bool, if a fault may have ended an episode just before the first
    # Where rows may be idle: `[T, B]` whether each is, and whether it is an episode's first step.
    gaps: Nest = ()
    costs: Nest = ()  # [T, B, K] with constraints,
    measured: Nest = ()  # and what their multipliers follow.


class Estimates(NamedTuple):
    """What an agent knows of a batch of observations. Values are of normalised rewards."""

    probabilities: tf.Tensor | None = None  # [B, A] the choices of every element, side by side
    value: tf.Tensor | None = None  # [B]
    q_values: tf.Tensor | None = None  # [B, A]
    mean: tf.Tensor | None = None  # [B, C] of the continuous elements, in the agent's units
    std: tf.Tensor | None = None  # [B, C]
    visits: tf.Tensor | None = None  # [B, A]
    # The actions [B, L, ...] that a search expects, and which [B, L] of them are real.
    best_line: tuple[Tensors, tf.Tensor] | None = None
    # If it weighs sampled actions, those [B, A, ...]. Each `A` above then counts them.
    candidates: Tensors | None = None


class Demonstration(NamedTuple):
    """Recorded steps to clone: `[N]` single ones, or `[N, L]` if the agent has `cloning_steps`."""

    observation: Tensors
    action: Tensors  # in the agent's units
    reward: tf.Tensor  # raw
    value: tf.Tensor  # the raw discounted return from here on, for the one who moves
    next_observation: Tensors
    terminated: tf.Tensor
    moves_again: tf.Tensor  # bool: always true if there is one player
    is_real: tf.Tensor  # float32: 0 after the episode's end, where its last step is repeated
    weight: tf.Tensor  # float32: as `is_real`, and 0 for an opponent's move, not to be cloned


def merge_axes(nest: Nest) -> Nest:
    """Every `[M, N, ...]` tensor of `nest` as `[M * N, ...]`."""
    return tf.nest.map_structure(
        lambda x: tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]]), nest
    )


def repeated(nest: Nest, count: int) -> Nest:
    """Every tensor of `nest` as a batch of `count` copies."""
    return tf.nest.map_structure(lambda x: tf.repeat(tf.expand_dims(x, 0), count, axis=0), nest)


def where_rows(condition: tf.Tensor, chosen: Nest, otherwise: Nest) -> Nest:
    """Row by row, from two nests of `[B, ...]` tensors, given a `[B]` condition."""
    return tf.nest.map_structure(
        lambda x, y: tf.where(tf.reshape(condition, [-1] + [1] * (y.shape.rank - 1)), x, y),
        chosen,
        otherwise,
    )
