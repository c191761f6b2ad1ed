"""The records that pass between environments, the collector and agents.

Shapes: `T` steps of a rollout, `B` environments or samples, `A` discrete choices.
"""

from typing import Any, NamedTuple, Protocol, TypeAlias

import tensorflow as tf

from rlapp.core.spaces import EnvDescription

Nest: TypeAlias = Any  # Tensors in dicts and tuples, to any depth.
Tensors: TypeAlias = dict[str, tf.Tensor]


class Outcome(NamedTuple):
    """What one step of a batch of environments returns."""

    observation: Tensors  # [B, ...] to act on next: a new episode's first where one ended
    final_observation: Tensors  # [B, ...] what the action led to, before any reset
    reward: tf.Tensor  # [B] float32, raw
    terminated: tf.Tensor  # [B] bool
    truncated: tf.Tensor  # [B] bool
    success: tf.Tensor  # [B] float32: 1 or 0 where the environment says, else NaN


class Decision(NamedTuple):
    """What an agent returns for a batch of observations."""

    action: Tensors  # [B, ...] in the environment's own units
    memory: tf.Tensor  # [B, H] recurrent state for the next step; H is 0 without one
    extras: Tensors  # [B, ...] whatever the agent wants back when it learns


class Transition(NamedTuple):
    """One recorded step. A rollout stacks these as `[T, B, ...]`."""

    observation: Tensors
    next_observation: Tensors  # the true successor, also at an episode's end
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    extras: Tensors

    @property
    def ended(self) -> tf.Tensor:
        return self.terminated | self.truncated


class Environment(Protocol):
    """A batch of environments that reset within the step. Keys are int64 `[2]` stateless seeds."""

    description: EnvDescription
    num_envs: int
    compiled: bool  # True if `observe` and `step` are TensorFlow ops that XLA can compile.

    def reset(self, key: tf.Tensor) -> Tensors:
        """The first state, `[B, ...]`. It is kept in variables, so none of it is int32."""

    def observe(self, state: Tensors) -> Tensors:
        """The observations to act on. Called once, at the start of each rollout."""

    def draw(self, key: tf.Tensor, steps: int) -> Tensors:
        """All the randomness of a rollout, `[T, B, ...]`: one draw is far cheaper than `T`."""

    def step(self, state: Tensors, action: Tensors, drawn: Tensors) -> tuple[Tensors, Outcome]:
        """Advances every environment, given one step's slice of `draw`."""


def merge_axes(nest: Nest) -> Nest:
    """Every `[M, N, ...]` tensor of `nest` as `[M * N, ...]`."""
    return tf.nest.map_structure(
        lambda x: tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]]), nest
    )


def blank_observation(description: EnvDescription) -> Tensors:
    """A batch of one, all zeros, on which Keras layers build their variables."""
    fields = description.observation_fields
    return {name: tf.zeros([1, *shape], dtype) for name, (shape, dtype) in fields.items()}
