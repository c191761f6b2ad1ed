"""The instances on which one process plays whole episodes, as evaluation and videos do."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.adapters.shim import ALL_ROWS, Turn, shim_under, time_limit_of
from rlapp.envs.adapters.single import EnvAdapter, close_adapters, close_quietly
from rlapp.envs.checks.probe import Trace, fingerprint, repeats, same_instance_twice
from rlapp.envs.global_randomness import OwnRandomness, unseeded_generators
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import CheckpointError, EnvError
from rlapp.spaces.description import Arrays, EnvDescription
from rlapp.spaces.stored import describe, same_spaces

# Or else an environment's `pygame.init()` makes this process ignore SIGTERM.
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")

_TRACED_STEPS = 256
_LONGEST_ARGUMENT = 200

# As from `EnvAdapter.step`, and then whether the same player moves again.
StepResult = tuple[Arrays, float, bool, bool, float, bool]


class SlotError(EnvError):
    """The episodes in these slots have failed, and their instances are gone."""

    slots: list[int]


class Opened(NamedTuple):
    """What a slot's instance is like."""

    seconds: float  # That making it took, which are 0 if the slot had one.
    drew: bool  # Whether its constructor drew random numbers just now.
    rows: int  # Of a vector; else 1.
    agents: tuple[str, ...]  # Of a team.


class _Steerable(EnvAdapter):
    def step(self, action: Mapping[str, Any]) -> tuple[Arrays, float, bool, bool, float]:
        if ALL_ROWS in action and (shim := shim_under(self.env)):
            shim.steer(action[ALL_ROWS])
        return super().step(action)


class EpisodeEnvs:
    """One instance for each numbered slot, made when it is first needed and then reused."""

    def __init__(
        self,
        builder: EnvBuilder,
        wanted: EnvDescription,
        render_mode: str | None,
        on_progress: Callable[[], None],
        lent: dict[int, EnvAdapter] | None = None,
    ) -> None:
        self._builder = builder
        self._wanted = wanted
        self._render_mode = render_mode
        self._on_progress = on_progress
        self._adapters = {} if lent is None else lent
        self._traces: dict[int, Trace] = {}
        self._seeds: dict[int, int | None] = {}
        self._made_with: dict[int, int] = {}

    def open(self, slot: int, seed: int, num_envs: int, renew: bool) -> Opened:
        """Gives the slot an instance for the episode with this seed, unless it has one.

        With `renew`, one that was made for another episode is replaced. `num_envs` is for a vector.
        """
        # Without the low bits, which choose a row or a side. Training and its checks stay below.
        seed, began, drew = 2**32 + (seed >> 16), time.perf_counter(), False
        if renew and slot in self._adapters and self._made_with.get(slot, seed) != seed:
            self._adapters.pop(slot).close()
        if is_new := slot not in self._adapters:
            drew = self._make(slot, seed, num_envs)
        shim = shim_under(self._adapters[slot].env)
        agents = shim.agents if shim else ()
        seconds = time.perf_counter() - began if is_new else 0.0
        return Opened(seconds, drew, shim.rows if shim and not agents else 1, agents)

    def start(self, slot: int, seed: int, num_envs: int, renew: bool) -> tuple[Arrays, bool]:
        """The first observation, and whether the environment has a time limit."""
        self.open(slot, seed, num_envs, renew)
        adapter = self._adapters[slot]
        adapter.totals, self._traces[slot], self._seeds[slot] = InfoTotals(), [], seed
        with self._dropped_on_failure(slot):
            observation = adapter.reset(seed)
        if adapter.gives_masks() and not self._wanted.masked:  # Only a reset shows this.
            self._require_wanted(adapter, masked=True)
        return observation, time_limit_of(adapter.env) is not None

    def step(self, actions: Mapping[int, Arrays]) -> dict[int, StepResult]:
        results = {}
        for slot, action in actions.items():
            with self._dropped_on_failure(slot):
                result = self._adapters[slot].step(action)
            results[slot] = (*result, self._adapters[slot].moves_again)
            if len(trace := self._traces[slot]) < _TRACED_STEPS:
                trace.append((None if trace else self._seeds[slot], action, fingerprint(result)))
            self._on_progress()
        return results

    def turn(self, slot: int) -> Turn | None:
        """None, unless it has several agents."""
        shim = shim_under(self._adapters[slot].env)
        return shim.turn() if shim else None

    def end(self, slot: int) -> InfoTotals:
        """What `info` said in the episode."""
        self._adapters[slot].end_episode()
        return self._adapters[slot].totals

    def repeats(self, slot: int) -> bool:
        """Plays the first steps of the slot's episode again. If they repeat, it is back there."""
        adapter = self._adapters[slot]
        adapter.totals = InfoTotals()  # The first count may have been handed out.
        return repeats(adapter, self._traces[slot], self._on_progress)

    def apply(self, slot: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function` with the slot's `EnvAdapter`, in the process that holds it."""
        return function(self._adapters[slot], *arguments)

    def arguments(self) -> dict[str, Any]:
        """The builder's, as JSON values. An id can register anything, such as a table of prices."""
        return {name: _as_json(value) for name, value in self._builder.arguments().items()}

    def close(self) -> None:
        close_adapters(self._adapters)

    def _make(self, slot: int, seed: int, num_envs: int) -> bool:
        """Returns whether the constructor drew random numbers."""
        builder, randomness = self._builder, OwnRandomness()
        with self._dropped_on_failure(slot):
            with randomness.seeded(seed), unseeded_generators() as unseeded:
                env = builder.make(self._render_mode, num_envs)
            try:
                adapter = _Steerable(env, builder.name, self._wanted, builder.reset_options)
            except BaseException:
                close_quietly(env)
                raise
        if any(env.unwrapped is other.env.unwrapped for other in self._adapters.values()):
            raise same_instance_twice(builder)
        self._adapters[slot], self._made_with[slot] = adapter, seed
        if shim := shim_under(env):
            shim.serve_scoring()
        self._require_wanted(adapter, self._wanted.masked)
        return randomness.is_used or bool(unseeded)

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

    @contextlib.contextmanager
    def _dropped_on_failure(self, slot: int) -> Iterator[None]:
        try:
            yield
        except EnvError as cause:
            if slot in self._adapters:
                self._adapters.pop(slot).close(warn=False)
            error = SlotError(str(cause))
            error.slots = [slot]
            raise error from cause.__cause__


def _as_json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return " ".join(repr(value).split())[:_LONGEST_ARGUMENT]
