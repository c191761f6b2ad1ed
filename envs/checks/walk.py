"""Plays an environment at random, and keeps what `rlapp check-env` reports on."""

import itertools
import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.probe import Trace, check_step, recorded
from rlapp.envs.checks.random_play import random_play
from rlapp.spaces.description import EnvDescription

_STEPS = 2000
_SECONDS = 5.0  # A slow environment is given fewer steps.
_REPLAYED_STEPS = 300
_TURN_KEYS = {"to_play", "player", "current_player", "next_player", "player_id", "turn"}


class Stopwatch(gym.Wrapper):
    """Times the steps beneath the adapter."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.seconds = 0.0

    def step(self, action: Any) -> Any:
        began = time.perf_counter()
        result = self.env.step(action)
        self.seconds += time.perf_counter() - began
        return result


@dataclass
class Walk:
    """What random play showed."""

    rewards: list[float] = field(default_factory=list)
    legal_counts: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)  # Of the episodes that ended.
    truncated: int = 0
    reused: set[str] = field(default_factory=set)
    mismatches: dict[str, str] = field(default_factory=dict)
    turns: dict[str, set[str]] = field(default_factory=dict)  # What `info` said of whose it is.
    trace: Trace = field(default_factory=list)


def random_walk(adapter: EnvAdapter) -> Walk:
    walk, description = Walk(), adapter.description
    deadline = time.perf_counter() + _SECONDS
    earlier: list[Any] = []
    for step in itertools.islice(random_play(adapter), _STEPS):
        check_step(adapter)
        if (mask := description.mask_in(step.observation)) is not None:
            walk.legal_counts.append(int(mask.sum()))
        for key in _TURN_KEYS & adapter.info.keys():
            walk.turns.setdefault(key, set()).add(str(adapter.info[key]))
        walk.rewards.append(step.reward)
        if len(walk.trace) < _REPLAYED_STEPS:
            walk.trace.append(recorded(step))
        earlier = _note_raw(walk, description, adapter.observation, earlier)
        if step.ended:
            walk.lengths.append(len(walk.rewards) - sum(walk.lengths))
            walk.truncated += not step.terminated
        if time.perf_counter() > deadline:
            break
    return walk


def _note_raw(
    walk: Walk, description: EnvDescription, observation: Any, earlier: list[Any]
) -> list[Any]:
    """Notes what rlapp puts up with in an observation. Returns `earlier` for the next one."""
    leaves = description.observations.leaves
    for leaf, (part, kept) in zip(leaves, earlier, strict=False):
        if not np.array_equal(part, kept):
            walk.reused.add(leaf.name)
    parts = description.observations.flatten(observation)
    for leaf, part in zip(leaves, parts, strict=True):
        if not isinstance(leaf.space, spaces.Box):
            continue
        if np.any(part < leaf.space.low) or np.any(part > leaf.space.high):
            walk.mismatches[leaf.name] = (
                "goes outside the bounds of its Box. Widen them, or clip the observation."
            )
        elif isinstance(part, np.ndarray) and part.dtype != leaf.space.dtype:
            walk.mismatches.setdefault(
                leaf.name,
                f"has dtype {part.dtype}, but its space declares {leaf.space.dtype}. "
                f"rlapp converts it; `.astype(np.{leaf.space.dtype})` suits other tools too.",
            )
    return [(part, np.array(part)) for part in parts]
