"""Plays an environment at random, and keeps what `rlapp check-env` reports on."""

import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.probe import Trace, check_step, fingerprint
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.random_actions import random_action

_STEPS = 2000
_SECONDS = 5.0  # A slow environment is given fewer steps.
_REPLAYED_STEPS = 300
_TURN_KEYS = {"to_play", "player", "current_player", "next_player", "player_id", "turn"}


class Watcher(gym.Wrapper):
    """Sees the raw observations, and times the steps, beneath the adapter."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.seconds = 0.0
        self.latest: Any = None

    def step(self, action: Any) -> Any:
        began = time.perf_counter()
        result = self.env.step(action)
        self.seconds += time.perf_counter() - began
        self.latest = result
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


def random_walk(adapter: EnvAdapter, watcher: Watcher) -> Walk:
    walk, description, rng = Walk(), adapter.description, np.random.default_rng(0)
    deadline = time.perf_counter() + _SECONDS
    earlier: list[Any] = []
    length = 0
    while len(walk.rewards) < _STEPS and (time.perf_counter() < deadline or not walk.rewards):
        seed = None if length else len(walk.lengths)
        if seed is not None:
            observation = adapter.reset(seed)
        if (mask := description.mask_in(observation)) is not None:
            walk.legal_counts.append(int(mask.sum()))
        action = random_action(description, mask, rng)
        result = adapter.step(action)
        check_step(adapter)
        for key in _TURN_KEYS & adapter.info.keys():
            walk.turns.setdefault(key, set()).add(str(adapter.info[key]))
        observation, reward, terminated, truncated, _ = result
        walk.rewards.append(reward)
        if len(walk.trace) < _REPLAYED_STEPS:
            walk.trace.append((seed, action, fingerprint(result)))
        earlier = _note_raw(walk, description, watcher.latest[0], earlier)
        length += 1
        if terminated or truncated:
            walk.lengths.append(length)
            walk.truncated += not terminated
            length = 0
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
