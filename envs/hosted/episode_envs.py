"""The instances on which one process plays whole episodes, as evaluation and videos do."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rlapp.core.info_numbers import InfoTotals
from rlapp.core.spaces import Arrays, EnvDescription
from rlapp.core.stored_spaces import describe, same_spaces
from rlapp.envs.hosted.adapter import EnvAdapter, close_adapters
from rlapp.envs.hosted.probe import Trace, fingerprint, repeats, same_instance_twice
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.view import Turn, time_limit_of, view_under
from rlapp.errors import CheckpointError, EnvError

_TRACED_STEPS = 256
_LONGEST_ARGUMENT = 200

# As from `EnvAdapter.step`, and then whether the same player moves again.
StepResult = tuple[Arrays, float, bool, bool, float, bool]


class SlotError(EnvError):
    """The episodes in these slots have failed, and their instances are gone."""

    slots: list[int]


class EpisodeEnvs:
    """One instance for each numbered slot, made when it is first needed and then reused."""

    def __init__(
        self,
        recipe: EnvRecipe,
        wanted: EnvDescription,
        render_mode: str | None,
        on_progress: Callable[[], None],
        lent: dict[int, EnvAdapter] | None = None,
    ) -> None:
        self._recipe = recipe
        self._wanted = wanted
        self._render_mode = render_mode
        self._on_progress = on_progress
        self._adapters = {} if lent is None else lent
        self._traces: dict[int, Trace] = {}
        self._seeds: dict[int, int | None] = {}

    def open(self, slot: int) -> float:
        """Returns the seconds that making an instance took, which are 0 if it had one."""
        if slot in self._adapters:
            return 0.0
        began = time.perf_counter()
        with self._dropped_on_failure(slot):
            adapter = EnvAdapter.open(self._recipe, self._wanted, render_mode=self._render_mode)
        if any(adapter.env.unwrapped is other.env.unwrapped for other in self._adapters.values()):
            raise same_instance_twice(self._recipe)
        self._adapters[slot] = adapter
        self._require_wanted(adapter, self._wanted.masked)
        return time.perf_counter() - began

    def start(self, slot: int, seed: int) -> tuple[Arrays, bool]:
        """The first observation, and whether the environment has a time limit."""
        self.open(slot)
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
        view = view_under(self._adapters[slot].env)
        return view.turn() if view else None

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
        """The recipe's, as JSON values. An id can register anything, such as a table of prices."""
        return {name: _as_json(value) for name, value in self._recipe.arguments().items()}

    def close(self) -> None:
        close_adapters(self._adapters)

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
