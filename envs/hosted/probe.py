"""The quick check that every run makes on throwaway instances of its environment."""

import contextlib
import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlapp.core.spaces import MASK, Arrays, EnvDescription
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.envs.hosted.faults import ContractError
from rlapp.envs.hosted.observations import digest
from rlapp.envs.hosted.random_actions import random_action
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.view import PureView, declared_description, time_limit_of, view_under
from rlapp.errors import EnvError, RlappError, UsageError

_STEPS = 16
_SECONDS = 0.5  # A slow environment is given fewer steps.
_DISTURBING_STEPS = 4
IGNORES_SEED = (
    "Call `super().reset(seed=seed)`, draw all randomness from `self.np_random`, "
    "and keep nothing from one episode to the next."
)
EXCLUSIVE = "If only one instance can be open at a time, add `--set exclusive=true`."

# Each step's seed if it began an episode, its action, and a fingerprint of its result.
Trace = list[tuple[int | None, Arrays, Any]]


@dataclass(frozen=True)
class Probe:
    description: EnvDescription
    step_seconds: float
    repeatable: bool  # Whether two resets with one seed gave the same observation.
    renders: bool = False  # Whether it lists the `rgb_array` mode.
    left_out: tuple[str, ...] = ()  # The parts of its observation that no agent is shown.
    time_limit: int | None = None
    trains_as: str | None = None  # These two are those of its `View`, if it has one.
    rows: int = 1


def probe(recipe: EnvRecipe, exclusive: bool = False, seed: int = 0) -> Probe:
    """Describes and times the environment, and raises if it breaks within a few random steps.

    Unless it is `exclusive`, two instances must also work side by side.
    """
    with opened(recipe) as adapter:
        env, repeatable, seconds = adapter.env, True, [0.0]
        if not declared_description(env):
            repeatable = same_observation(adapter.reset(seed), adapter.reset(seed))
            trace, seconds = _play(adapter, seed)
            if not exclusive:
                require_independent(recipe, adapter, trace)
        view = view_under(env)
        is_pure = isinstance(view, PureView)
        return Probe(
            adapter.description,
            0.0 if is_pure else statistics.median(seconds),  # Workers would each compile it again.
            repeatable,
            "rgb_array" in env.metadata.get("render_modes", ()),
            tuple(env.get_wrapper_attr("left_out")) if env.has_wrapper_attr("left_out") else (),
            time_limit_of(env),
            *((view.trains_as, view.rows) if view else ()),
        )


@contextlib.contextmanager
def opened(recipe: EnvRecipe, render_mode: str | None = None) -> Iterator[EnvAdapter]:
    """An environment that is closed afterwards, whatever state it is in."""
    adapter = EnvAdapter.open(recipe, render_mode=render_mode)
    try:
        yield adapter
    finally:
        adapter.close(warn=False)


def require_independent(recipe: EnvRecipe, first: EnvAdapter, trace: Trace) -> None:
    """Refuses a second instance that repeats the first's `trace` only while the first is idle."""
    description, rng, count = first.description, np.random.default_rng(0), itertools.count(1)

    def disturb() -> None:
        seed = next(count)
        with contextlib.suppress(EnvError):
            observation = first.reset(seed)
            if seed <= _DISTURBING_STEPS:
                first.step(random_action(description, description.mask_in(observation), rng))

    try:
        second = EnvAdapter.open(recipe, description)
    except RlappError as error:
        raise type(error)(f"A second instance failed. {error}\n{EXCLUSIVE}") from error
    try:
        if second.env.unwrapped is first.env.unwrapped:
            raise same_instance_twice(recipe)
        if not repeats(second, trace, disturb) and repeats(second, trace):
            raise EnvError(
                f"One instance of {recipe.name} disturbs another, so they drive one simulator or "
                "share state, and would learn nonsense side by side. Give each its own, or add "
                "`--set exclusive=true` to use one instance at a time."
            )
    finally:
        second.close(warn=False)


def same_instance_twice(recipe: EnvRecipe) -> UsageError:
    return UsageError(
        f"{recipe.name} gave the same environment twice. Make a new one in each call, as in "
        f"`lambda: MyEnv()`. {EXCLUSIVE}"
    )


def repeats(adapter: EnvAdapter, trace: Trace, meanwhile: Callable[[], None] | None = None) -> bool:
    """Whether the same seeds and actions give the same results."""
    try:
        for step, (seed, action, expected) in enumerate(trace):
            if seed is not None:
                adapter.reset(seed)
            if meanwhile and step % _DISTURBING_STEPS == 0:
                meanwhile()
            if fingerprint(adapter.step(action)) != expected:
                return False
    except EnvError:  # An action that was legal the first time.
        return False
    return True


def fingerprint(result: tuple[Arrays, float, bool, bool, float]) -> Any:
    return digest([array[None] for array in result[0].values()], 0), *result[1:4]


def same_observation(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


def _play(adapter: EnvAdapter, first_seed: int) -> tuple[Trace, list[float]]:
    """Random steps, and the seconds that each took."""
    description, rng = adapter.description, np.random.default_rng(first_seed)
    trace: Trace = []
    seconds: list[float] = []
    seed: int | None = first_seed
    while len(seconds) < _STEPS and sum(seconds) < _SECONDS:
        if seed is not None:
            observation = adapter.reset(seed)
        action = random_action(description, description.mask_in(observation), rng)
        result = adapter.step(action)
        seconds.append(adapter.step_seconds)
        check_step(adapter)
        trace.append((seed, action, fingerprint(result)))
        observation, _, terminated, truncated, _ = result
        seed = first_seed + len(seconds) if terminated or truncated else None
    return trace, seconds


def check_step(adapter: EnvAdapter) -> None:
    """What is too slow to check in training: a late mask, and an action space changed in place."""
    try:
        adapter.require_first_action_space()
    except ContractError as error:
        raise adapter.fault(str(error)) from None
    description = adapter.description
    if description.mask_size and not description.masked and adapter.info.get(MASK) is not None:
        raise adapter.fault(
            '`info["action_mask"]` is given here but not by the first `reset`, so the first '
            "action could be illegal. Return it from every `reset` too."
        )
