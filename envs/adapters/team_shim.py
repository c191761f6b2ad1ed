"""A PettingZoo game as one Gymnasium environment, for checks, evaluation and videos."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlapp.envs.adapters.batch import BatchShim
from rlapp.envs.adapters.shim import ShimOptions, Turn
from rlapp.envs.adapters.team import Team
from rlapp.spaces.description import EnvDescription


class TeamShim(BatchShim):
    """Asks for the actions of those who are to move one at a time, and steps when it has them all.

    That step's reward is the mean over all of `possible_agents`.
    """

    batch: Team

    def __init__(self, team: Team, options: ShimOptions) -> None:
        self.time_limit = options.time_limit(None)
        super().__init__(team, options)
        self.agents = tuple(map(str, team.agents))
        # Among rivals, a role plays together. If there is only one, each agent is for itself.
        side_of = {agent: side for side, role in enumerate(team.roles) for agent in role.agents}
        self.sides = tuple(
            map(side_of.__getitem__, self.agents) if team.roles[1:] else range(team.rows)
        )
        self._actions = team.blank_actions()

    def turn(self) -> Turn:
        batch, row = self.batch, self._waiting[0] if self._waiting else 0
        who = (self.agents[row], batch.part_of[row], row, bool(batch.is_new[row]))
        return Turn(*who, batch.steps, self._returns, batch.said)

    def completed(self, description: EnvDescription) -> EnvDescription:
        return replace(description, team=self.batch.description.team)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.batch.reset(self._begin(seed, options))
        self._returns = dict.fromkeys(self.agents, 0.0)
        return self._next_round()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, row = self.batch, self._waiting.pop(0)
        parts = batch.description.actions.flatten(action)
        for array, part in zip(self._actions, parts, strict=True):
            array[row] = part
        if self._waiting:
            observation, info = self._seen_by_mover()
            return observation, 0.0, False, False, info
        batch.step(self._actions)
        paid = batch.paid.astype(np.float32)
        for agent, reward in zip(self.agents, paid.tolist(), strict=True):
            self._returns[agent] += reward
        reward, numbers = float(paid.mean(dtype=np.float64)), self._numbers(batch.active)
        if batch.is_over:
            observation, info = self._seen(batch.final, row)
            truncated = bool((batch.truncated & ~batch.terminated).any())
            return observation, reward, not truncated, truncated, info | numbers
        batch.go_on(0)
        observation, info = self._next_round()
        return observation, reward, False, False, info | numbers

    def render(self) -> Any:
        return self.batch.env.render()

    def _next_round(self) -> tuple[Any, dict[str, Any]]:
        self._waiting: list[int] = np.flatnonzero(self.batch.active).tolist()
        return self._seen_by_mover()

    def _seen_by_mover(self) -> tuple[Any, dict[str, Any]]:
        """A rule needs a text or a `Sequence` as the game gave it, which the arrays have lost."""
        batch, row = self.batch, self._waiting[0]
        observation, info = self._seen(batch.current, row)
        if not batch.description.observations.has_stand_ins:
            return observation, info
        own, part = batch.observation_of(batch.agents[row]), batch.part_of[row]
        if any(batch.part_of):
            own = (*observation[:part], own, *observation[part + 1 :])
        return own, info
