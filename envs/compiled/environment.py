"""Turns the rules of a task into a batch of environments that XLA can compile."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import tensorflow as tf

from rlapp.core.environment import Environment, Outcome
from rlapp.core.records import Tensors
from rlapp.core.spaces import MASK, EnvDescription


class Move(NamedTuple):
    """What the rules make of one action."""

    state: tf.Tensor  # [B, S] float32
    reward: tf.Tensor  # [B] float32
    terminated: tf.Tensor  # [B] bool
    success: tf.Tensor | None = None  # [B] bool, read where the episode terminated


class Rules(ABC):
    """One task, as a dataclass whose fields are the env kwargs that it implements.

    A state is one float32 `[B, S]` array: inside a compiled loop each further array costs time.
    """

    entry_point: ClassVar[str]  # The Gymnasium class that these rules repeat.
    masked: ClassVar[bool] = False  # True where `legal_moves` is defined.

    @abstractmethod
    def first_states(self, key: tf.Tensor, shape: list[int]) -> tf.Tensor:
        """States in which episodes start, `[*shape, S]`."""

    @abstractmethod
    def move(self, state: tf.Tensor, action: tf.Tensor) -> Move:
        """One step, with no time limit, reset or randomness."""

    def observation(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def legal_moves(self, state: tf.Tensor) -> tf.Tensor:
        """Bool `[B, A]`."""
        raise TypeError(f"{type(self).__name__} has no action mask.")


class CompiledEnv(Environment):
    """The rules, a time limit, and a reset within the step."""

    compiled = True
    summary = "compiled"

    def __init__(
        self, rules: Rules, description: EnvDescription, num_envs: int, time_limit: int | None
    ) -> None:
        self.rules = rules
        self.description = description
        self.num_envs = num_envs
        self.time_limit = time_limit

    def reset(self, key: tf.Tensor) -> Tensors:
        return {
            "task": self.rules.first_states(key, [self.num_envs]),
            "elapsed": tf.zeros([self.num_envs], tf.int64),
        }

    def observe(self, state: Tensors) -> Tensors:
        return self._observe(state["task"])

    def draw(self, key: tf.Tensor, steps: int) -> Tensors:
        return {"fresh": self.rules.first_states(key, [steps, self.num_envs])}

    def step(self, state: Tensors, action: Tensors, drawn: Tensors) -> tuple[Tensors, Outcome]:
        move = self.rules.move(state["task"], action["action"])
        elapsed = state["elapsed"] + 1
        if self.time_limit is None:
            truncated = tf.zeros_like(move.terminated)
        else:
            truncated = elapsed >= self.time_limit
        ended = move.terminated | truncated
        task = tf.where(ended[:, None], drawn["fresh"], move.state)
        success = tf.fill([self.num_envs], math.nan)
        if move.success is not None:
            success = tf.where(move.terminated, tf.cast(move.success, tf.float32), success)
        outcome = Outcome(
            observation=self._observe(task),
            final_observation=self._observe(move.state),
            reward=move.reward,
            terminated=move.terminated,
            truncated=truncated,
            success=success,
        )
        return {"task": task, "elapsed": tf.where(ended, tf.zeros_like(elapsed), elapsed)}, outcome

    def _observe(self, task: tf.Tensor) -> Tensors:
        observation = {"observation": self.rules.observation(task)}
        if self.rules.masked:
            observation[MASK] = self.rules.legal_moves(task)
        return observation


def wrap_angle(angle: tf.Tensor) -> tf.Tensor:
    """The same angle in [-pi, pi], where float32 is most precise."""
    return angle - math.tau * tf.floor(angle / math.tau + 0.5)
