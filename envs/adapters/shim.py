"""The Gymnasium face of an environment of another kind.

Checks, evaluation, videos and wrappers all work on a shim. Training asks it for a faster form.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from rlapp.errors import ContractError
from rlapp.spaces.description import EnvDescription

NO_TIME_LIMIT = -1  # As `gymnasium.make` spells it.
ALL_ROWS = "all rows"  # Beside the leaves of one row's action, what a whole vector is to do.


@dataclass(frozen=True)
class ShimOptions:
    name: str  # For messages.
    max_episode_steps: int | None = None
    render_mode: str | None = None
    is_wrapped: bool = False
    is_self_play: bool = (
        False  # Whether two players who take turns are one side of a zero-sum game.
    )
    padding: tuple[int, str | None] = (64, None)  # `network.max_items` and `network.picks`.
    # The arguments that its constructor did not take, where its kind has other uses for them.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    # Calls its argument, unless a like shim still holds the result: tracing is slow.
    shared: Callable[[Callable[[], Any]], Any] = lambda build: build()

    def time_limit(self, default: int | None) -> int | None:
        limit = default if self.max_episode_steps is None else self.max_episode_steps
        return None if limit == NO_TIME_LIMIT else limit


class Turn(NamedTuple):
    """Where an episode of several agents stands."""

    agent: str  # The one whose action is asked for.
    part: int  # Its spaces, among those of the team.
    row: int  # Its place among the agents.
    is_new: bool  # Whether it has only just joined.
    steps: int  # That all have taken together.
    returns: dict[str, float]  # So far, by name.
    successes: np.ndarray  # Each one's last word on its success, or NaN.


class Shim(gym.Env):
    options: ShimOptions
    time_limit: int | None = None
    trains_as: str  # "compiled", and then it has `compiled()`; or "batch", and it has `batch`.
    declared: EnvDescription | None = None  # If it must not be run before the devices are chosen.
    rows = 1  # Of a training batch, that one instance fills.
    agents: tuple[str, ...] = ()  # If it has several, which take turns here.
    sides: tuple[int, ...] = ()  # Of each of them, from 0, by their names alone.

    def turn(self) -> Turn | None:
        return None

    def completed(self, description: EnvDescription) -> EnvDescription:
        """After a reset: with what only the shim knows."""
        return description

    def serve_scoring(self) -> None:
        """From now on it is only scored, so it need not refuse what only training gets wrong."""

    def check_resets(self) -> bool:
        """Raises a `ContractError` if training would mistake its resets. Says whether it played."""
        return False

    def steer(self, actions: Any) -> None:
        """Takes the `ALL_ROWS` of the action that its next step is given."""


NO_RESET_OPTIONS = (
    "the `reset` of a compiled or JAX environment takes no options, so `reset_options` and "
    "`eval.reset_options` would do nothing. Give those values as `env_kwargs` or `eval.env_kwargs`."
)


class PureShim(Shim, ABC):
    """Of an environment whose state is a value, which a step replaces and never changes."""

    trains_as = "compiled"

    def __init__(
        self, spaces: Any, metadata: dict[str, Any], options: ShimOptions, time_limit: int | None
    ) -> None:
        self.observation_space, self.action_space = spaces.observation_space, spaces.action_space
        self.metadata = metadata
        self.options, self.render_mode = options, options.render_mode
        self.time_limit = options.time_limit(time_limit)
        self._elapsed = 0

    @abstractmethod
    def compiled(self) -> Any:
        """The same task as a `CompiledEnv`."""

    @abstractmethod
    def state_leaves(self) -> list[Any]:
        """Its state as that `CompiledEnv` has it, flattened and with no batch axis."""

    @abstractmethod
    def _begin(self, seed: int) -> tuple[Any, dict[str, Any]]: ...

    @abstractmethod
    def _advance(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]: ...

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ContractError(NO_RESET_OPTIONS)
        super().reset(seed=seed)
        self._elapsed = 0
        return self._begin(int(self.np_random.integers(2**31)) if seed is None else seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._advance(action)
        self._elapsed += 1
        truncated |= self.time_limit is not None and self._elapsed >= self.time_limit
        return observation, reward, terminated, truncated, info

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)


def time_limit_of(env: gym.Env) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return env.time_limit if isinstance(env, Shim) else None


def shim_under(env: gym.Env) -> Shim | None:
    return env.unwrapped if isinstance(env.unwrapped, Shim) else None


def declared_description(env: gym.Env) -> EnvDescription | None:
    """That of an environment which is not to be run yet, unless a wrapper may change its masks."""
    shim = shim_under(env)
    return shim.declared if shim and not shim.options.is_wrapped else None
