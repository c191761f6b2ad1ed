"""What the collector and the trainer ask of every kind of environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from rlapp.core.env_call import EnvCall
from rlapp.core.known_rules import KnownRules
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.core.records import Nest, Tensors
from rlapp.errors import UsageError
from rlapp.spaces.description import Arrays, EnvDescription

Specs: TypeAlias = list[tuple[tuple[int, ...], Any]]  # The shapes and NumPy dtypes of some arrays.
Ask: TypeAlias = Callable[..., list[tf.Tensor]]  # `Environment.ask`


class Outcome(NamedTuple):
    """What one step of a batch of environments returns."""

    observation: Tensors  # [B, ...] to act on next: a new episode's first where one ended
    final_observation: Tensors  # [B, ...] what the action led to, before any reset
    reward: tf.Tensor  # [B] float32, raw
    terminated: tf.Tensor  # [B] bool
    truncated: tf.Tensor  # [B] bool
    success: tf.Tensor  # [B] float32: 1 or 0 where the environment says, else NaN
    # [B] bool, if it `has_lives`: terminated only to be learned so, while the episode goes on.
    goes_on: tf.Tensor | None = None
    # [B] bool, if it `may_restart`: failed, and now at a new episode's first `observation`. If any
    # is, nothing else counts, and the step must be taken again. Only those then move.
    restarted: tf.Tensor | None = None
    # [B] bool, if it `may_idle`: between episodes, so that only `observation` counts. Never all.
    idle: tf.Tensor | None = None
    # [B] bool, in a game that names its turns: the one who moved is to move again.
    moves_again: tf.Tensor | None = None


class Environment(ABC):
    """A batch of environments that reset within the step. Keys are int64 `[2]` stateless seeds."""

    description: EnvDescription
    num_envs: int
    compiled: bool  # True if `observe` and `step` are TensorFlow ops that XLA can compile.
    has_lives = may_restart = may_idle = False  # See `Outcome`.
    summary = ""  # How it is stepped, in a word or two for the user.
    # What a host call raised. TensorFlow wraps that in an error of its own, so it is kept here.
    failure: BaseException | None = None
    changes_made = 0  # Counts the uses of `call` that a snapshot has to hold.

    @abstractmethod
    def reset(self, key: tf.Tensor) -> Nest:
        """The first state, `[B, ...]`."""

    @abstractmethod
    def observe(self, state: Nest) -> Tensors:
        """The observations to act on. Called once, at the start of each rollout."""

    @abstractmethod
    def draw(self, key: tf.Tensor, steps: int) -> Nest:
        """All the randomness of a rollout, `[T, B, ...]`: one draw is far cheaper than `T`."""

    @abstractmethod
    def step(self, state: Nest, action: Tensors, drawn: Nest) -> tuple[Nest, Outcome]:
        """Advances every environment, given one step's slice of `draw`."""

    def known_rules(self) -> KnownRules:
        raise UsageError("This environment is not compiled, so no agent can plan with its rules.")

    def task_state(self, state: Nest) -> Nest:
        """The part of the state that `known_rules` takes."""
        return state

    def ask(
        self, question: Callable[..., list[np.ndarray]], inputs: list[tf.Tensor], answers: Specs
    ) -> list[tf.Tensor]:
        """Calls `question(env, *arrays)` with one Gymnasium instance, in a worker if need be."""
        raise UsageError(
            "The agent asks the environment questions, as hindsight replay does, and a compiled "
            "one cannot answer. Set `compiled_env=false`, or the agent's `hindsight=false`."
        )

    def call(self, call: EnvCall, at_start: bool) -> AbstractContextManager[list[Any]]:
        """Between rollouts: makes a call on every instance, and gives their results.

        What it changes goes into snapshots and new instances, unless the block raises: then it is
        undone. A change `at_start`, before the run's first step, holds for the first episodes too.
        """
        raise UsageError(
            f"A callback cannot reach `{call.name}`, as training runs on a compiled environment. "
            "If that is the copy of a Python one, set `compiled_env=false` to train on "
            "the original. If it has no original, keep what is to change in its state."
        )

    def snapshot(self) -> Arrays:
        """What a checkpoint needs beside the state, as of the last whole rollout."""
        return {}

    def restore(self, snapshot: Arrays) -> np.ndarray:
        """Goes on from a snapshot. Returns which `[B]` environments had to start afresh."""
        return np.zeros(self.num_envs, bool)

    def drop_episodes(self) -> None:
        """Later snapshots start fresh episodes, as these no longer go with the learner's state."""
        return

    def take_back(self) -> np.ndarray:
        """Before a rollout: gets back instances that were lent out. Returns as `restore` does."""
        return np.zeros(self.num_envs, bool)

    def take_info(self, state: Nest) -> InfoTotals:
        """What `info` has said since this was last called. `state` holds variables."""
        return InfoTotals()
