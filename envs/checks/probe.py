"""The quick check that every run makes on throwaway instances of its environment."""

import contextlib
import itertools
import logging
import statistics
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from rlapp.envs.adapters.shim import PureShim, declared_description, shim_under, time_limit_of
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.random_play import RandomStep, random_episode, random_play
from rlapp.envs.checks.rivals import survey
from rlapp.envs.faults import EXCLUSIVE, briefly, same_instance_twice
from rlapp.envs.global_randomness import unseeded_generators
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.make.left_out import values_in, why_not_left_out
from rlapp.envs.make.running_statistics import running_wrappers, why_not_normalized
from rlapp.errors import ContractError, EnvError, RlappError
from rlapp.spaces.description import MASK, Arrays, EnvDescription
from rlapp.spaces.observations import digest

logger = logging.getLogger(__name__)

_STEPS = 16
_SECONDS = 0.5  # A slow environment is given fewer steps.
_DISTURBING_STEPS = 4
_SHORT_EPISODE, _ALIKE_EPISODES = 64, 5
_STEPS_FOR_KEYS, _SECONDS_FOR_KEYS = 20_000, 20.0
# Where a constructor draws random numbers. Two instances may draw alike by chance.
_COMPARED_INSTANCES, _COMPARED_STEPS = 16, 32
INSTANCES_DIFFER = (
    "constructor makes instances differ, so each is another task. Training sees only `num_envs` of "
    "them, and scores are of others. If that is not meant, give the constructor a fixed seed, or "
    "draw in `reset`, from `self.np_random`."
)
IGNORES_SEED = (
    "Call `super().reset(seed=seed)`, draw all randomness from `self.np_random`, "
    "and keep nothing from one episode to the next."
)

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
    trains_as: str | None = None  # These two are those of its `Shim`, if it has one.
    rows: int = 1
    agents: int = 0  # Of a team.
    is_duel: bool = False  # Whether its two agents take turns, and could learn by self-play.
    instances_differ: bool = False  # Whether two give other episodes for one seed and actions.
    short_episodes: bool = False  # Whether a time limit ends them early.
    few_rounds: bool = False  # Whether they all terminate at the same early step.
    unfit: str | None = None  # Why no new run may train on it, though a stored one goes on.


def probe(builder: EnvBuilder, exclusive: bool = False, seed: int = 0) -> Probe:
    """Describes and times the environment, and raises if it breaks within a few random steps.

    Unless it is `exclusive`, two instances must also work side by side.
    """
    with unseeded_generators() as unseeded:
        adapter = _open(builder, None, seed)
    try:
        env, repeatable, seconds = adapter.env, True, [0.0]
        compared: Trace = []
        description, is_duel, few_rounds = adapter.description, False, False
        limit = time_limit_of(env)
        if not declared_description(env):
            start, first = adapter.reset_patiently(itertools.count(seed))
            repeatable = same_observation(first, adapter.reset_patiently(_same(start))[1])
            trace, seconds = _play(adapter, start)
            is_quick = _short_while()
            are_alike = exclusive or require_independent(builder, adapter, trace, seed)
            may_differ = adapter.drew_when_made or (unseeded and is_quick())
            if repeatable and (may_differ or not are_alike):
                compared = _steady_trace(adapter, start)
            _play_while_in_doubt(adapter, start)
            if description.team and len(description.team.agents) > 1:
                has_rivals, is_duel, sides = survey(adapter, start)
                team = replace(description.team, has_rivals=has_rivals, sides=sides)
                description = replace(description, team=team)
            if not (limit or exclusive) and statistics.median(seconds) * _SHORT_EPISODE < _SECONDS:
                limit = _own_time_limit(adapter, start)
                few_rounds = not limit and _has_few_rounds(adapter, start)
        if fault := adapter.passed_over:
            logger.warning("The quick check tried another episode, as %s", briefly(fault))
        shim = shim_under(env)
        is_pure = isinstance(shim, PureShim)
        # A team steps only after its last agent's turn.
        typical = max if shim and shim.agents else statistics.median
        found = Probe(
            description,
            0.0 if is_pure else typical(seconds),  # Workers would each compile it again.
            repeatable,
            "rgb_array" in env.metadata.get("render_modes", ()),
            tuple(values_in(env)),
            time_limit_of(env),
            shim.trains_as if shim else None,
            shim.rows if shim else 1,
            len(shim.agents) if shim else 0,
            is_duel,
            short_episodes=bool(limit and limit <= _SHORT_EPISODE),
            few_rounds=few_rounds,
            unfit=why_unfit(env, builder.name),
        )
    finally:
        adapter.close(warn=False)
    if compared and _another_differs(builder, found.description, compared, start):
        return replace(found, instances_differ=True)
    return found


def reported_keys(builder: EnvBuilder, wanted: Collection[str]) -> set[str] | None:
    """Of the numbers in `info`, from random play that ends once it has seen those `wanted`.

    None if the environment is not to be run yet.
    """
    deadline = time.monotonic() + _SECONDS_FOR_KEYS
    with opened(builder) as adapter:
        if declared_description(adapter.env):
            return None
        for _ in itertools.islice(random_play(adapter, patient=True), _STEPS_FOR_KEYS):
            if adapter.totals.sums.keys() >= set(wanted) or time.monotonic() > deadline:
                break
        return set(adapter.totals.sums)


def trains_as_batch(builder: EnvBuilder, found: Probe) -> bool:
    """Wrappers take one environment, so under them each row is a vector of its own."""
    return found.trains_as == "batch" and not builder.changes


def why_unfit(env: gym.Env, name: str) -> str | None:
    """For an instance that has been played."""
    if names := running_wrappers(env):
        return why_not_normalized(name, names)
    return why_not_left_out(name, values_in(env))


@contextlib.contextmanager
def opened(
    builder: EnvBuilder, render_mode: str | None = None, seed: int = 0
) -> Iterator[EnvAdapter]:
    """An environment that is closed afterwards, whatever state it is in."""
    adapter = builder.open(seed=seed, render_mode=render_mode)
    try:
        yield adapter
    finally:
        adapter.close(warn=False)


def require_independent(builder: EnvBuilder, first: EnvAdapter, trace: Trace, seed: int) -> bool:
    """Refuses a second instance that repeats the first's `trace` only while the first is idle.

    Returns whether it repeats it. `seed` is the one that the first was made with.
    """

    def repeats_disturbed() -> bool:
        rng, count = np.random.default_rng(0), itertools.count(1)

        def disturb() -> None:
            number = next(count)
            with contextlib.suppress(EnvError):
                observation = first.reset(number)
                if number <= _DISTURBING_STEPS:
                    next(random_episode(first, observation, rng))

        return repeats(second, trace, disturb)

    try:
        second = _open(builder, first.description, seed)
    except RlappError as error:
        raise type(error)(f"A second instance failed. {error}\n{EXCLUSIVE}") from error
    try:
        if second.env.unwrapped is first.env.unwrapped:
            raise same_instance_twice(builder.name)
        if repeats_disturbed():
            return True
        # One that takes its data in turn may repeat it once, by chance.
        if all(repeats(second, trace) for _ in range(2)) and not repeats_disturbed():
            raise EnvError(
                f"One instance of {builder.name} disturbs another, so they drive one simulator or "
                "share state, and would learn nonsense side by side. Give each its own, or add "
                "`--set exclusive=true` to use one instance at a time."
            )
        return False
    finally:
        second.close(warn=False)


def repeats(adapter: EnvAdapter, trace: Trace, meanwhile: Callable[[], None] | None = None) -> bool:
    """Whether the same seeds and actions give the same results."""
    try:
        for step, (seed, action, expected) in enumerate(trace):
            if seed is not None:
                adapter.reset_patiently(_same(seed))
            if meanwhile and step % _DISTURBING_STEPS == 0:
                meanwhile()
            if fingerprint(adapter.step(action)) != expected:
                return False
    except EnvError:  # An action that was legal the first time.
        return False
    return True


def fingerprint(result: tuple[Any, ...]) -> Any:
    """Of a step's observation, reward, terminated and truncated."""
    return digest([array[None] for array in result[0].values()], 0), *result[1:4]


def recorded(step: RandomStep) -> tuple[int | None, Arrays, Any]:
    """The step as an entry of a `Trace`."""
    result = step.next_observation, step.reward, step.terminated, step.truncated
    return step.seed, step.action, fingerprint(result)


def same_observation(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


def _open(builder: EnvBuilder, description: EnvDescription | None, seed: int) -> EnvAdapter:
    """Scoring needs this check too, so what only training gets wrong is left for that to refuse."""
    adapter = builder.open(description, seed)
    if shim := shim_under(adapter.env):
        shim.serve_scoring()
    return adapter


def _same(seed: int) -> Iterator[int]:
    """For a seed that has worked. A `reset` may fail by other chances too."""
    return itertools.repeat(seed)


def _short_while() -> Callable[[], bool]:
    """Tells whether it still lasts. It counts this thread's work, however busy the machine."""
    worked, waited = time.thread_time() + 0.15, time.monotonic() + 1.5
    return lambda: time.thread_time() < worked and time.monotonic() < waited


def _play_while_in_doubt(adapter: EnvAdapter, seed: int) -> None:
    """A game of turns refuses partners, which takes it some whole games. One may clear them."""
    steps, has_time = random_play(adapter, seed + 1, patient=True), _short_while()
    while getattr(adapter.env.unwrapped, "may_be_partners", False) and has_time():
        next(steps)


def _own_time_limit(adapter: EnvAdapter, seed: int) -> int | None:
    """The step at which the environment itself truncates random play, if it does so early."""
    shim = shim_under(adapter.env)
    with contextlib.suppress(EnvError):  # Training will meet that fault, and save the run.
        for count, step in enumerate(random_play(adapter, seed), 1):
            turn = shim.turn() if shim else None
            length = turn.steps if turn else count
            if step.ended or length >= _SHORT_EPISODE:
                return length if step.truncated and not step.terminated else None
    return None


def _has_few_rounds(adapter: EnvAdapter, seed: int) -> bool:
    """Whether several episodes of random play all end at the same early step."""
    lengths, length = list[int](), 0
    with contextlib.suppress(EnvError):  # Training will meet that fault, and save the run.
        for step in random_play(adapter, seed):
            length += 1
            if step.ended:
                lengths, length = [*lengths, length], 0
            if len(set(lengths)) > 1 or length >= _SHORT_EPISODE:
                break
            if len(lengths) == _ALIKE_EPISODES:
                return True
    return False


def _steady_trace(adapter: EnvAdapter, seed: int) -> Trace:
    """Steps that this instance repeats every time. Empty if it does not."""
    with contextlib.suppress(EnvError):  # Training will meet that fault, and save the run.
        trace, _ = _play(adapter, seed, _COMPARED_STEPS)
        if repeats(adapter, trace):
            adapter.reset_patiently(_same(seed))  # So that a cycle through data falls out of step.
            return trace if repeats(adapter, trace) else []
    return []


def _another_differs(
    builder: EnvBuilder, description: EnvDescription, trace: Trace, seed: int
) -> bool:
    """Whether a new instance is steady too, but does not repeat `trace`. One is open at a time."""
    has_time = _short_while()
    for number in range(1, _COMPARED_INSTANCES + 1):
        try:
            other = _open(builder, description, seed + number)
        except RlappError:
            return False
        try:
            if not repeats(other, trace) and _steady_trace(other, seed):
                return not repeats(other, trace)  # Else only its first episode was different.
        finally:
            other.close(warn=False)
        if not has_time():
            break
    return False


def _play(adapter: EnvAdapter, first_seed: int, steps: int = _STEPS) -> tuple[Trace, list[float]]:
    """Random steps, and the seconds that each took."""
    trace: Trace = []
    seconds: list[float] = []
    for step in itertools.islice(random_play(adapter, first_seed, patient=True), steps):
        seconds.append(adapter.step_seconds)
        check_step(adapter)
        trace.append(recorded(step))
        if sum(seconds) >= _SECONDS:
            break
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
