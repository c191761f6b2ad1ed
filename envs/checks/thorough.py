"""The full check of an environment: what `rlapp check-env` reports."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlapp.envs.adapters.shim import shim_under, time_limit_of
from rlapp.envs.adapters.single import EnvAdapter, close_quietly
from rlapp.envs.checks.probe import (
    IGNORES_SEED,
    INSTANCES_DIFFER,
    opened,
    probe,
    repeats,
    why_unfit,
)
from rlapp.envs.checks.walk import Stopwatch, Walk, random_walk
from rlapp.envs.global_randomness import OwnRandomness
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.make.left_out import values_in
from rlapp.envs.make.running_statistics import running_wrappers
from rlapp.envs.placement import plan_processes
from rlapp.errors import EnvError, RlappError
from rlapp.spaces.description import MASK, EnvDescription
from rlapp.system.processes import available_cores

_LARGE_REWARD, _SMALL_REWARD = 1e3, 1e-3


class Finding(NamedTuple):
    """A `fault` stops training. A `warning` does not, but may spoil it."""

    topic: str
    level: Literal["ok", "warning", "fault"]
    text: str


def check_env(
    builder: EnvBuilder,
    num_envs: int,
    render: Callable[[gym.Env, str], np.ndarray],
    exclusive: bool = False,
    then: Iterable[Finding] = (),
) -> Iterator[Finding]:
    """Plays at random and reports as it goes. It ends at a fault, which hides whatever follows."""
    try:
        with OwnRandomness().seeded(0):
            env = builder.make()
    except EnvError as error:
        yield Finding("creation", "fault", str(error))
        return
    topic = "spaces"
    try:
        yield from _spaces(EnvDescription(env.observation_space, env.action_space))
        for part in values_in(env):
            yield Finding(topic, "warning", f"{part} has no fixed size, and is left out.")
        topic = "steps"
        stopwatch = Stopwatch(env)
        adapter = EnvAdapter(stopwatch, builder.name, reset_options=builder.reset_options)
        walk = random_walk(adapter)
        yield Finding(
            topic, "ok", f"{len(walk.rewards):,} random steps, with no NaN, infinity or exception."
        )
        if cause := why_unfit(env, builder.name):
            yield Finding("wrappers" if running_wrappers(env) else "observations", "fault", cause)
            return
        yield from _observations(walk)
        if not shim_under(env):  # Training does not step a shim.
            yield _speed(stopwatch.seconds / len(walk.rewards), num_envs)
        yield _masks(adapter, walk)
        yield _episodes(env, walk)
        yield _rewards(walk)
        if adapter.description.players == 2:
            yield _players(env)
        else:
            yield from _undeclared_players(walk)
        topic = "determinism"
        repeats_here = repeats(adapter, walk.trace)
    except RlappError as error:
        yield Finding(topic, "fault", str(error))
        return
    finally:
        failure = close_quietly(env)
    if failure:
        yield Finding("closing", "warning", f"`close` raised {type(failure).__name__}: {failure}")
    try:
        found = probe(builder, exclusive)
    except RlappError as error:
        yield Finding("instances", "fault", str(error))
        return
    yield _determinism(builder, walk, repeats_here, found.instances_differ)
    yield _rendering(builder, render)
    yield from then


def _spaces(description: EnvDescription) -> Iterator[Finding]:
    for leaf in (*description.observations.leaves, *description.actions.leaves):
        space = leaf.space
        if isinstance(space, spaces.Box) and not leaf.is_stand_in:  # It would list every bound.
            space = f"Box({space.low.min():g}, {space.high.max():g}, {leaf.shape}, {space.dtype})"
        yield Finding("spaces", "ok", f"{leaf.name}: {space}")


def _observations(walk: Walk) -> Iterator[Finding]:
    for name, text in walk.mismatches.items():
        yield Finding("observations", "warning", f"`{name}` {text}")
    for name in sorted(walk.reused):
        yield Finding(
            "observations",
            "warning",
            f"`{name}` reuses one array. rlapp copies it, but a wrapper that keeps past "
            "observations would see them change. Return `.copy()`.",
        )
    if not walk.mismatches and not walk.reused:
        yield Finding("observations", "ok", "They fit their space, and no array is reused.")


_ROLLOUT_STEPS = 32  # Of a usual agent.


def _speed(step_seconds: float, num_envs: int) -> Finding:
    workers, local, *_ = plan_processes(step_seconds, num_envs, available_cores(), _ROLLOUT_STEPS)
    places = ["this process"] * local + [f"{workers} worker{'s' * (workers > 1)}"] * bool(workers)
    text = (
        f"{1 / step_seconds:,.0f} steps a second; {num_envs} would run in {' and '.join(places)}."
    )
    if step_seconds < 0.01:
        return Finding("speed", "ok", text)
    return Finding(
        "speed",
        "warning",
        f"{text} 100,000 steps take {step_seconds * 1e5 / 60:,.0f} minutes of one core. "
        "Profile `step`, and do not render in it.",
    )


def _masks(adapter: EnvAdapter, walk: Walk) -> Finding:
    description = adapter.description
    if description.has_masks:
        source = '`info["action_mask"]`' if MASK in adapter.info else "`action_masks()`"
        source = source if description.masked else "the observation's `action_mask`"
        share = f"{np.mean(walk.legal_counts):.1f} of {description.mask_size:,} choices"
        return Finding("masks", "ok", f"From {source}; {share} are legal on average.")
    if description.mask_size and f"observation.{MASK}" in description.observation_fields:
        return Finding(
            "masks",
            "warning",
            "The observation has an `action_mask`, which is only an input to the networks. To rule "
            f"actions out, give it one flag for each of the {description.mask_size:,} choices.",
        )
    return Finding("masks", "ok", "None: every action is always allowed.")


def _episodes(env: gym.Env, walk: Walk) -> Finding:
    if walk.lengths:
        shortest, longest = min(walk.lengths), max(walk.lengths)
        text = f"{len(walk.lengths) - walk.truncated:,} terminated and {walk.truncated:,} truncated"
        if shortest < longest:
            return Finding("episodes", "ok", f"{text}, after {shortest:,} to {longest:,} steps.")
        text += f", after {longest:,} steps."
        if len(walk.lengths) > 1 and longest > 1 and not walk.truncated:
            text += " If that is a time limit the agent cannot see, report it as `truncated`."
        return Finding("episodes", "ok", text)
    text = f"None ended in {len(walk.rewards):,} random steps"
    if limit := time_limit_of(env):
        return Finding("episodes", "ok", f"{text}; the limit is {limit:,}.")
    return Finding(
        "episodes",
        "warning",
        f"{text}, and no time limit is registered, so evaluation may stop at its cap. Set "
        "`max_episode_steps` in `gymnasium.register`, or `--env-kwarg max_episode_steps=N`.",
    )


def _rewards(walk: Walk) -> Finding:
    text = f"From {min(walk.rewards):.4g} to {max(walk.rewards):.4g} a step."
    largest = max(map(abs, walk.rewards))
    if largest == 0:
        return Finding(
            "rewards",
            "warning",
            "Random play earned nothing, so there may be nothing to learn from at first. "
            "Reward progress too, or start some episodes near the goal.",
        )
    # A fixed reward still tells long episodes from short ones, as in CartPole.
    if len(set(walk.rewards)) == 1 and len(set(walk.lengths)) <= 1:
        return Finding(
            "rewards",
            "warning",
            f"It never varies: every step of random play earned {walk.rewards[0]:.4g}, so no "
            "action looks better at first. Reward progress, or check that `step` uses the action.",
        )
    if not _SMALL_REWARD < largest < _LARGE_REWARD:
        return Finding(
            "rewards",
            "warning",
            f"{text} Keep `normalize.rewards` on, or scale them to about 1.",
        )
    return Finding("rewards", "ok", text)


def _players(env: gym.Env) -> Finding:
    try:
        copy.deepcopy(env)
    except Exception as error:
        return Finding(
            "players",
            "warning",
            f"Two, but `copy.deepcopy` failed ({error}), so the minimax opponent cannot play. "
            "Give the environment a `__deepcopy__` method.",
        )
    return Finding("players", "ok", "Two, and the game can be copied for the minimax opponent.")


def _undeclared_players(walk: Walk) -> Iterator[Finding]:
    for key in [key for key, values in sorted(walk.turns.items()) if len(values) == 2][:1]:
        yield Finding(
            "players",
            "warning",
            f'`info["{key}"]` shows a second player, but one agent would earn the rewards of both. '
            'For self-play, set `metadata["players"] = 2`.',
        )


def _determinism(builder: EnvBuilder, walk: Walk, repeats_here: bool, differ: bool) -> Finding:
    try:
        with opened(builder, seed=1) as adapter:
            repeats_afresh = repeats(adapter, walk.trace)
    except RlappError as error:
        return Finding("determinism", "fault", f"Training needs several instances. {error}")
    if differ or (repeats_here and not repeats_afresh):
        return Finding("instances", "warning", f"Its {INSTANCES_DIFFER}")
    if repeats_here:
        return Finding("determinism", "ok", "The same seed and actions give the same episodes.")
    effect = (
        "An episode depends on those before it, so a resumed run will not be exact."
        if repeats_afresh
        else "The same seed and actions gave another episode, so runs cannot be repeated."
    )
    return Finding("determinism", "warning", f"{effect} {IGNORES_SEED}")


def _rendering(builder: EnvBuilder, render: Callable[[gym.Env, str], np.ndarray]) -> Finding:
    try:
        with opened(builder, "rgb_array") as adapter:
            adapter.reset(0)
            height, width, _ = render(adapter.env, builder.name).shape
    except RlappError as error:
        return Finding("rendering", "warning", f"Only videos and `rlapp watch` need it. {error}")
    return Finding("rendering", "ok", f"Frames of {width} x {height} pixels.")
