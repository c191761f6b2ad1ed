"""A dataset's steps in an agent's terms, and ways to learn from them with no environment."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.configs.agent_settings import OfflineSettings
from rlapp.configs.schema import (
    Config,
    ExplorationSettings,
    OptimizerSettings,
    PruningSettings,
    section_of,
)
from rlapp.core.acting import specs_of
from rlapp.core.actions import from_env
from rlapp.core.agent import Agent
from rlapp.core.loop.offline_loop import OfflineLoop, pieces_of
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.records import Transition
from rlapp.errors import RlappError
from rlapp.runs.datasets.reading import Dataset
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.packing import Packing

# The data counts as this many observations, or the first rollouts would shift a clone's inputs.
_LEAST_COUNT = 100_000
_MOST_UPDATES_AT_ONCE, _MOST_BYTES_DRAWN = 100, 2**27


class RecordedSteps:
    def __init__(self, data: Dataset, description: EnvDescription, config: Config) -> None:
        self.data, self.all = data, np.arange(len(data.reward))
        self._observation = Packing(description).pack(data.observation)
        self.action = from_env(description, data.action)
        self.reward = np.sign(data.reward) if config.clip_rewards else data.reward
        # [N] each: the first and the last step of each step's episode.
        self.first = np.searchsorted(data.episode, data.episode, "left")
        self.last = np.searchsorted(data.episode, data.episode, "right") - 1
        # A table does not say what its last row led to, so an episode is cut off before it.
        is_open = (self.all == self.last) & (self.all > self.first) & ~data.terminated
        is_unknown = is_open & data.is_from_table
        self.whole = np.flatnonzero(~is_unknown)  # The steps that can be bootstrapped from.
        self._is_cut = ((self.all == self.last) | np.roll(is_unknown, -1)) & ~data.terminated

    def at(self, steps: np.ndarray, **extras: Any) -> Transition:
        """`extras` are arrays over all steps."""
        rows = steps + self.data.episode[steps]
        found = Transition(
            {name: x[rows] for name, x in self._observation.items()},
            {kind: x[steps] for kind, x in self.action.items()},
            self.reward[steps],
            {name: x[rows + 1] for name, x in self._observation.items()},
            self.data.terminated[steps],
            self._is_cut[steps],
            tf.nest.map_structure(lambda x: x[steps], extras),
        )
        return tf.nest.map_structure(tf.constant, found)

    def returns(self, gamma: float, players: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The discounted return after each step, and that before it, as the normaliser takes."""
        data, rewards = self.data, self.reward.tolist()
        discounts = np.where(data.moves_again, gamma, -gamma).tolist()
        after, before = np.zeros((2, len(rewards)), np.float32)
        for first in np.unique(self.first).tolist():
            steps, total = range(first, self.last[first] + 1), 0.0
            for step in steps:
                before[step] = total = gamma * total + rewards[step]
            total = 0.0
            if gamma < 1 and players == 1 and not data.terminated[steps[-1]]:
                # An episode that was cut off is taken to go on paying as it did at its end.
                horizon = 1 / (1 - gamma)
                total = float(self.reward[steps[-math.ceil(horizon) :]].mean()) * horizon
            for step in reversed(steps):
                after[step] = total = rewards[step] + discounts[step] * total
        return after, before

    def update_normalizers(self, agent: Agent) -> None:
        observations, rewards = agent.observation_normalizer, agent.reward_normalizer
        weight, (_, so_far) = (
            max(1.0, _LEAST_COUNT / len(self.all)),
            self.returns(agent.settings.gamma),
        )
        for piece in pieces_of(self.all, specs_of(self.at(self.all[:1]))):
            batch = self.at(piece, so_far=so_far)
            sums = observations.measure(batch.observation)
            observations.update(tf.nest.map_structure(lambda x: weight * x, sums))
            ends = (batch.terminated, ~batch.terminated & (self.last[piece] == piece))
            rewards.update(rewards.measure(batch.reward, batch.extras["so_far"], *ends))
        observations.refresh()

    def config_to_fit(self, config: Config, updates: int, batch_size: int, rate: float) -> Config:
        """For a helper agent beside the run's. Its optimizers are its own, and start afresh."""
        batch = 2 * batch_size * sum(x[0].nbytes for x in self._observation.values())
        most = max(1, min(_MOST_UPDATES_AT_ONCE, _MOST_BYTES_DRAWN // batch))
        at_once = math.ceil(updates / math.ceil(updates / most))
        own = OfflineSettings(rollout_steps=at_once, batch_size=batch_size, learning_rate=rate)
        optimizer = OptimizerSettings(precision=config.optimizer.precision, max_grad_norm=5.0)
        changes = {"steps": updates, "num_envs": 1, "optimizer": optimizer, "constraints": ()}
        changes |= {"pruning": PruningSettings(), "exploration": ExplorationSettings()}
        return config.model_copy(update=changes | {section_of(config.agent): own})

    def fit(self, agent: Agent, device: str, check: Callable[[], None], **extras: Any) -> None:
        """Trains a helper agent for all its steps. `check` may raise, to stop that."""
        loop = OfflineLoop(
            lambda: agent, self.all, lambda x: self.at(x, **extras), ReplicaGroup([device])
        )
        while (stats := loop.advance(1)).env_steps < agent.config.steps and not stats.diverged:
            check()
        if stats.diverged:
            raise DivergedError


class DivergedError(RlappError):
    pass
