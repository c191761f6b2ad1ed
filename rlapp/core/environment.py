"""What training asks of a batch of environments. It imports no TensorFlow."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.errors import UsageError
from rlapp.spaces.description import Arrays, EnvDescription

if TYPE_CHECKING:
    import tensorflow as tf

    from rlapp.core.known_rules import KnownRules
    from rlapp.core.records import Nest, Tensors
    from rlapp.core.symmetries import Symmetry
    from rlapp.policy.litert import Program

Spec: TypeAlias = tuple[tuple[int, ...], Any]  # The shape and the NumPy dtype of an array.
# `ask(question, tensors, specs)` calls `question(env, *arrays)` with one Gymnasium instance.
Ask: TypeAlias = Callable[..., list["tf.Tensor"]]


class Environment(ABC):
    """One replica's environments. Each starts its next episode within the step that ends one."""

    description: EnvDescription
    num_envs: int
    compiled: bool
    summary: str  # How it is stepped, in a word or two for the user.
    changes_made = 0  # Counts the uses of `call` that a snapshot has to hold.

    def known_rules(self) -> KnownRules:
        raise UsageError("This environment is not compiled, so no agent can plan with its rules.")

    def symmetries(self) -> Sequence[Symmetry]:
        return ()

    def call(self, call: EnvCall, at_start: bool) -> AbstractContextManager[list[Any]]:
        """Between rollouts: makes a call on every instance, and gives their results.

        What it changes goes into snapshots and new instances, unless the block raises: then it is
        undone. A change `at_start`, before the run's first step, holds for the first episodes too.
        """
        raise UsageError(
            f"A callback cannot reach `{call.name}`, as training runs on a compiled environment. "
            "If that is the compiled copy of a Python one, set `compiled_env=false` to train on "
            "the original. If it has no original, keep what is to change in its state."
        )

    def snapshot(self) -> Arrays:
        """What a checkpoint needs beside the collector's state, as of the last whole rollout."""
        return {}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> np.ndarray:
        """Goes on from a snapshot. Returns which `[B]` environments had to start afresh."""
        return np.zeros(self.num_envs, bool)

    def drop_episodes(self) -> None:
        """Later snapshots start fresh episodes."""
        return

    def take_back(self) -> np.ndarray:
        """Before a rollout: gets back instances that were lent out. Returns as `restore` does."""
        return np.zeros(self.num_envs, bool)


class Outcome(NamedTuple):
    """What one step of a compiled batch returns."""

    observation: Tensors  # [B, ...] to act on next: a new episode's first where one ended
    final_observation: Tensors  # [B, ...] what the action led to, before any reset
    reward: tf.Tensor  # [B] float32, raw
    terminated: tf.Tensor  # [B] bool
    truncated: tf.Tensor  # [B] bool
    success: tf.Tensor  # [B] float32: 1 or 0 where an episode ends and it says, else NaN
    # [B] bool, in a game that names its turns: the one who moved is to move again.
    moves_again: tf.Tensor | None = None
    info: Mapping[str, tf.Tensor] | None = None  # [B] float32 each


class CompiledEnvironment(Environment):
    """Its methods are TensorFlow ops that XLA can compile. Keys are int64 `[2]` stateless seeds."""

    compiled = True
    summary = "compiled"
    info_keys: Sequence[str] = ()

    @abstractmethod
    def reset(self, key: tf.Tensor) -> Nest:
        """The first state, `[B, ...]`."""

    @abstractmethod
    def observe(self, state: Nest) -> Tensors:
        """The observations to act on."""

    @abstractmethod
    def draw(self, key: tf.Tensor, steps: int) -> Nest:
        """All the randomness of a rollout, `[T, B, ...]`: one draw is far cheaper than `T`."""

    @abstractmethod
    def step(self, state: Nest, action: Tensors, drawn: Nest) -> tuple[Nest, Outcome]:
        """Advances every environment, given one step's slice of `draw`."""

    def task_state(self, state: Nest) -> Nest:
        """The part of the state that `known_rules` takes."""
        return state

    def take_info(self, state: Nest) -> InfoTotals:
        """What `info` has said since this was last called. `state` holds variables."""
        return InfoTotals()


class PolicyForActors(NamedTuple):
    """From the observation's fields, a carry and noise, to actions, a carry and what is kept."""

    act: Callable[[list[np.ndarray]], Sequence[np.ndarray]]  # For all rows, in this process.
    first_carry: Sequence[np.ndarray] = ()
    # Of the arrays `carry/N`, `noise/N`, `kept/N` and `parameters/N`.
    specs: Mapping[str, Spec] = {}
    program_for: Callable[[int], Program | None] = lambda rows: None  # The same, for some rows.


class Collected(NamedTuple):
    """A rollout `[T, B, ...]` in the actors' own arrays, which the next one overwrites."""

    observation: Arrays
    final_observation: Arrays
    numbers: list[
        np.ndarray
    ]  # One `[T, B, K]` if the description has `info_keys`, with NaN for none.
    outcomes: np.ndarray  # Records with the fields of `envs/adapters/rows.py`.
    restarted: np.ndarray  # Where a fault had a new episode start before this step.
    carry: list[np.ndarray]  # [B, ...] after the last step
    kept: list[np.ndarray]
    env_seconds: float


class PythonEnvironment(Environment):
    """Actors step it, each in a plain Python loop."""

    compiled = False
    has_lives: bool  # Whether an outcome may have `life_lost`,
    may_idle: bool  # or `idle`,
    may_wait: bool  # or come at a later step than its action,
    may_restart: bool  # and whether a rollout may have `restarted`.
    rows_of_first_actor: int

    @abstractmethod
    def use_policy(self, policy: PolicyForActors) -> Arrays:
        """Returns its arrays. Before each rollout, fill the parameters, noise and first carry."""

    @abstractmethod
    def observe(self) -> Arrays:
        """Between rollouts, the observations to act on."""

    @abstractmethod
    def collect(self, check: Callable[[], None]) -> Iterator[None]:
        """Yields whenever workers have been set going. `check` may raise, to abandon it."""

    @abstractmethod
    def keep_rollout(self) -> Collected:
        """After `collect`. Only now do snapshots follow."""

    @abstractmethod
    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `question(env, *arguments)` with one instance, in a worker if need be."""

    @abstractmethod
    def take_info(self) -> InfoTotals:
        """What `info` has said since this was last called."""


def collect_side_by_side(
    envs: Sequence[PythonEnvironment], check: Callable[[], None] = lambda: None
) -> list[Collected]:
    """A rollout from each. If one fails, none is kept."""
    with ExitStack() as stack:
        collecting: list[Any] = [env.collect(check) for env in envs]
        for _ in itertools.zip_longest(*(stack.enter_context(closing(x)) for x in collecting)):
            pass
    return [env.keep_rollout() for env in envs]
