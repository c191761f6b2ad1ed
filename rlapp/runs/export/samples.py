"""The observations on which an export is checked."""

import logging
import time
from typing import NamedTuple

import numpy as np

from rlapp.envs.checks.probe import opened
from rlapp.envs.checks.random_play import random_play
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import RlappError, UsageError
from rlapp.policy.simulations import simulations_of
from rlapp.runs.policy import Policy
from rlapp.runs.storage.trust import UntrustedError
from rlapp.spaces.description import MASK, Arrays, EnvDescription
from rlapp.spaces.masks import element_offsets
from rlapp.spaces.random_actions import random_action
from rlapp.spaces.roles import Part
from rlapp.spaces.stored import same_spaces

logger = logging.getLogger(__name__)

_COUNT = 256
_SIMULATIONS, _FEWEST = 6400, 8  # A search is slow without XLA, so a long one gets fewer.
_LONGEST_EPISODE = 64  # Several episodes, and little time for rounding to build up in a carry.
_SECONDS = 10.0  # A slow environment gives fewer observations.


class Samples(NamedTuple):
    episodes: list[list[Arrays]]  # Unbatched observation dicts.
    real: bool


def gather(policy: Policy) -> Samples:
    """Observations of random play, or random ones where the environment cannot be had."""
    count = min(_COUNT, max(_FEWEST, _SIMULATIONS // (simulations_of(policy.config) or 1)))
    cause = "cannot be had"
    if not policy.config.exclusive:  # Nobody expects an export to move a robot.
        try:
            return Samples(_played(policy.builder, policy.description, count), True)
        except RlappError as error:
            cause = "needs --trust" if isinstance(error, UntrustedError) else cause
    logger.info("The run's environment %s, so the check uses random observations.", cause)
    return Samples(_random(policy.description, count), False)


def _played(builder: EnvBuilder, description: EnvDescription, count: int) -> list[list[Arrays]]:
    episodes: list[list[Arrays]] = []
    with opened(builder) as adapter:
        team, whole = description.team, adapter.description
        index = next((x.part for x in whole.roles if team and team.agents[0] in x.agents), 0)
        if not same_spaces((part := Part(whole, index)).description, description):
            raise UsageError(f"{builder.name} no longer has the checkpoint's spaces.")
        deadline = time.monotonic() + _SECONDS
        for step in random_play(adapter, 1, _LONGEST_EPISODE):
            if step.seed is not None:
                episodes.append([])
            if step.part == index:
                episodes[-1].append(part.observation(step.observation))
            if sum(map(len, episodes)) >= count or time.monotonic() > deadline:
                break
    if not any(episodes):
        raise UsageError("This role never moved.")
    return episodes


def _random(description: EnvDescription, count: int) -> list[list[Arrays]]:
    rng = np.random.default_rng(0)
    # Drawn as actions are: `space.sample()` gives 1e38 where float32's maximum stands for no bound.
    as_actions = EnvDescription(description.action_space, description.observation_space)

    def draw() -> Arrays:
        parts = random_action(as_actions, None, rng).values()
        leaves = description.observations.leaves
        observation = {leaf.name: part for leaf, part in zip(leaves, parts, strict=True)}
        if description.masked:
            observation[MASK] = rng.random(description.mask_size) < 0.5
            starts = element_offsets(description)
            observation[MASK][rng.integers(starts, [*starts[1:], description.mask_size])] = True
        return observation

    drawn = [draw() for _ in range(count)]
    return [drawn[start : start + _LONGEST_EPISODE] for start in range(0, count, _LONGEST_EPISODE)]
