"""The public way to write an environment as TensorFlow ops."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf

from rlapp.core.records import Nest
from rlapp.core.symmetries import Symmetry


class Step(NamedTuple):
    """What one action does in each of `B` environments."""

    state: Nest  # [B, ...] with the structure, shapes and dtypes that `reset` gives
    reward: tf.Tensor  # [B]
    terminated: tf.Tensor  # [B] bool
    truncated: tf.Tensor | None = None  # [B] bool, for a limit other than `max_episode_steps`
    success: tf.Tensor | None = None  # [B] bool, read where an episode ends
    info: Mapping[str, tf.Tensor] | None = None  # [B] numbers for the logs


class CompiledEnv(ABC):
    """The rules of a task, for a batch of `B` environments at once.

    The methods are traced once, so they keep nothing in `self`: all that changes is in the state,
    which is any nest of `[B, ...]` tensors. A `key` is a seed for `tf.random.stateless_*`. rlapp
    starts new episodes, and counts steps against `max_episode_steps`.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None
    metadata: Mapping[str, Any] = {}  # As in Gymnasium: `render_fps`, and `players`.

    @abstractmethod
    def reset(self, key: tf.Tensor, count: int) -> Nest:
        """The states in which `count` episodes start."""

    @abstractmethod
    def step(self, state: Nest, action: Nest, key: tf.Tensor) -> Step:
        """`action` is nested like the action space, with a first axis of `B`."""

    def observe(self, state: Nest) -> Nest:
        """Nested like the observation space, with a first axis of `B`. By default, the state."""
        return state

    def action_mask(self, state: Nest) -> tf.Tensor | None:
        """Bool `[B, choices]`, or None if every action is always legal."""
        return None

    def to_play(self, state: Nest) -> tf.Tensor | None:
        """In a game, whose turn it is, `[B]`. None if turns strictly alternate."""
        return None

    def symmetries(self) -> Sequence[Symmetry]:
        """For AlphaZero: the game's mirror images and turns, if its observation is one array."""
        return ()

    def state_from(self, observation: Nest) -> Nest:
        """For AlphaZero: the inverse of `observe`, or None if it has none."""
        return None if defines(self, "observe") else observation

    def render(self, state: Nest) -> np.ndarray | None:
        """A picture `[height, width, 3]` of one state, given as NumPy arrays with no batch axis."""
        return None

    def state_of(self, original: gymnasium.Env) -> Nest:
        """Of a copy, to compare it: the state, with no batch axis, that its original is in."""
        return None


def defines(env: CompiledEnv, method: str) -> bool:
    return method in vars(env) or getattr(type(env), method) is not getattr(CompiledEnv, method)
