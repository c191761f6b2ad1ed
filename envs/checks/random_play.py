"""Plays one environment with uniform legal actions."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlapp.envs.adapters.shim import shim_under
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.spaces.description import Arrays
from rlapp.spaces.random_actions import random_action


class RandomStep(NamedTuple):
    seed: int | None  # The episode's, at its first step.
    observation: Arrays
    action: Arrays
    next_observation: Arrays
    reward: float
    terminated: bool
    truncated: bool
    part: int = 0  # In a team, the spaces of the one who moved.

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


def random_episode(
    adapter: EnvAdapter, observation: Arrays, rng: np.random.Generator, sticky: float = 0.0
) -> Iterator[RandomStep]:
    """The steps from `observation` on. Without masks, a share `sticky` repeat the last action."""
    description, action, ended = adapter.description, None, False
    shim = shim_under(adapter.env)
    while not ended:
        part = turn.part if shim and (turn := shim.turn()) else 0
        mask = description.mask_in(observation)
        if action is None or not (sticky and mask is None and rng.random() < sticky):
            action = random_action(description, mask, rng)
        step = RandomStep(None, observation, action, *adapter.step(action)[:4], part)
        yield step
        observation, ended = step.next_observation, step.ended


def random_play(
    adapter: EnvAdapter, first_seed: int = 0, longest: int | None = None, patient: bool = False
) -> Iterator[RandomStep]:
    """Endless episodes with successive seeds, each of `longest` steps at most.

    If `patient`, a seed whose `reset` fails is passed over.
    """
    rng, seeds = np.random.default_rng(first_seed), itertools.count(first_seed)
    while True:
        if patient:
            seed, observation = adapter.reset_patiently(seeds)
        else:
            observation = adapter.reset(seed := next(seeds))
        steps = itertools.islice(random_episode(adapter, observation, rng), longest)
        yield next(steps)._replace(seed=seed)
        yield from steps
