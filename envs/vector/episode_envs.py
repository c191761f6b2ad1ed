"""The instances on which one process plays whole episodes, as evaluation and videos do."""

import json
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.adapters.shim import Turn, shim_under, time_limit_of
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.probe import Trace, fingerprint, repeats
from rlapp.envs.global_randomness import unseeded_generators
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.vector import Vector
from rlapp.errors import CheckpointError, EnvError
from rlapp.spaces.description import Arrays, EnvDescription, Leaf
from rlapp.spaces.stored import describe, same_spaces

# Or else an environment's `pygame.init()` makes this process ignore SIGTERM.
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")

MOST_AT_ONCE = 16
_TRACED_STEPS = 256
_LONGEST_ARGUMENT = 200

# As from `EnvAdapter.step`, and then whether the same player moves again.
StepResult = tuple[Arrays, float, bool, bool, float, bool]


class InstanceError(EnvError):
    """The episodes at these indices have failed, and their instances are gone."""

    indices: list[int]


class Opened(NamedTuple):
    """What an instance is like."""

    seconds: float  # That making it took, which are 0 if it was there already.
    drew: bool  # Whether its constructor drew random numbers just now.
    rows: int  # Of a vector; else 1.
    sides: tuple[int, ...]  # Of a team's agents.


class EpisodeEnvs:
    """One instance for each index, made when it is first needed and then reused."""

    def __init__(
        self,
        builder: EnvBuilder,
        wanted: EnvDescription,
        render_mode: str | None,
        on_progress: Callable[[], None],
    ) -> None:
        self._builder = builder
        self._wanted = wanted
        self._render_mode = render_mode
        self.vector = Vector(wanted, MOST_AT_ONCE, on_progress=on_progress)
        self._actions = [
            np.zeros((MOST_AT_ONCE, *leaf.shape), leaf.action_dtype)
            for leaf in wanted.actions.leaves
        ]
        self._traces: dict[int, Trace] = {}
        self._seeds: dict[int, int | None] = {}
        self._made_with: dict[int, int] = {}
        self._narrower: list[Leaf] = []  # The environment's amounts, if a log may overshoot them.

    def open(self, index: int, seed: int, num_envs: int, renew: bool) -> Opened:
        """Gives the index an instance for the episode with this seed, unless it has one.

        With `renew`, one that was made for another episode is replaced. `num_envs` is for a vector.
        """
        # Without the low bits, which choose a row or a side. Training and its checks stay below.
        seed, began, drew = 2**32 + (seed >> 16), time.perf_counter(), False
        if renew and index in self.vector.instances and self._made_with.get(index, seed) != seed:
            self.vector.instances.pop(index).close()
        if is_new := index not in self.vector.instances:
            drew = self._make(index, seed, num_envs)
        shim = shim_under(self.vector.instances[index].env)
        sides = shim.sides if shim else ()
        seconds = time.perf_counter() - began if is_new else 0.0
        return Opened(seconds, drew, shim.rows if shim and not sides else 1, sides)

    def start(self, index: int, seed: int, num_envs: int, renew: bool) -> tuple[Arrays, bool]:
        """The first observation, and whether the environment has a time limit."""
        self.open(index, seed, num_envs, renew)
        adapter = self.vector.instances[index]
        adapter.totals, self._traces[index], self._seeds[index] = InfoTotals(), [], seed
        self.vector.reset(index, seed)
        self._raise_faults()
        if adapter.gives_masks() and not self._wanted.masked:  # Only a reset shows this.
            self._require_wanted(adapter, masked=True)
        return self._observation(index), time_limit_of(adapter.env) is not None

    def step(self, actions: Mapping[int, Arrays]) -> dict[int, StepResult]:
        for index, action in actions.items():
            action = action | {x.name: np.clip(action[x.name], *x.bounds) for x in self._narrower}
            self.vector.instances[index].steer(action)
            for array, leaf in zip(self._actions, self._wanted.actions.leaves, strict=True):
                array[index] = action[leaf.name]
        self.vector.step(self._actions, actions)
        self._raise_faults()
        outcomes: list[Any] = self.vector.rows.outcomes.tolist()
        results = {}
        for index, action in actions.items():
            reward, success, terminated, truncated, moves_again, *_ = outcomes[index]
            result = (self._observation(index), reward, terminated, truncated, success)
            results[index] = (*result, moves_again)
            if len(trace := self._traces[index]) < _TRACED_STEPS:
                trace.append((None if trace else self._seeds[index], action, fingerprint(result)))
        return results

    def turn(self, index: int) -> Turn | None:
        """None, unless it has several agents."""
        shim = shim_under(self.vector.instances[index].env)
        return shim.turn() if shim else None

    def end(self, index: int) -> InfoTotals:
        """What `info` said in the episode."""
        self.vector.instances[index].end_episode()
        return self.vector.instances[index].totals

    def repeats(self, index: int) -> bool:
        """Plays the first steps of its episode again. If they repeat, it is back there."""
        adapter = self.vector.instances[index]
        adapter.totals = InfoTotals()  # The first count may have been handed out.
        return repeats(adapter, self._traces[index], self.vector.on_progress)

    def apply(self, index: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function` with the instance's `EnvAdapter`, in the process that holds it."""
        return function(self.vector.instances[index], *arguments)

    def arguments(self) -> dict[str, Any]:
        """The builder's, as JSON values. An id can register anything, such as a table of prices."""
        return {name: _as_json(value) for name, value in self._builder.arguments().items()}

    def _make(self, index: int, seed: int, num_envs: int) -> bool:
        """Returns whether the constructor drew random numbers."""
        make = partial(self._builder.open, self._wanted, seed, self._render_mode, num_envs)
        with unseeded_generators() as unseeded:
            self.vector.open(index, make)
        self._raise_faults()
        adapter, self._made_with[index] = self.vector.instances[index], seed
        if shim := shim_under(adapter.env):
            shim.serve_scoring()
        self._require_wanted(adapter, self._wanted.masked)
        return adapter.drew_when_made or bool(unseeded)

    def _observation(self, index: int) -> Arrays:
        fields = zip(self._wanted.observation_fields, self.vector.rows.arrays, strict=True)
        return {name: array[index, ...].copy() for name, array in fields}

    def _require_wanted(self, adapter: EnvAdapter, masked: bool) -> None:
        env = adapter.env
        players = env.metadata.get("players", 1)
        found = EnvDescription(env.observation_space, env.action_space, masked, players)
        if not (found.observation_fields and same_spaces(found, self._wanted)):
            raise CheckpointError(
                f"The policy is for other spaces than those of {adapter.name}. "
                "Use it with an environment like the one that it was trained on.\n"
                f"  policy:      {describe(self._wanted)}\n"
                f"  environment: {describe(found)}"
            )
        if self._wanted.is_of_log:
            self._narrower = [leaf for leaf in found.actions.leaves if leaf.choices is None]

    def _raise_faults(self) -> None:
        self.vector.check()
        faults, self.vector.faults = self.vector.faults, {}
        for index in faults:
            self.vector.discard(index)
        for cause in faults.values():
            error = InstanceError(str(cause))
            error.indices = list(faults)
            raise error from cause.__cause__


def _as_json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return " ".join(repr(value).split())[:_LONGEST_ARGUMENT]
