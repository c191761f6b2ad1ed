"""Several agents that act as one: each for the rows of its role in a team."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.agent import Agent
from rlapp.core.randomness import subkey
from rlapp.core.records import Decision, Nest, Tensors, Transition, merge_axes
from rlapp.core.seeds import derive_seed
from rlapp.core.update.stages import Stage
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.packing import Packing
from rlapp.spaces.roles import Part, description_of

ONLY_ROLE = ""  # The name of an agent that has all rows to itself.


class Roles(Agent):
    """Its rows are whole teams, agent after agent. Each member learns by itself.

    A carry, noise and extras have an entry for each role, of which only its own rows count.
    """

    def __init__(
        self, description: EnvDescription, config: Config, make: Callable[..., Agent]
    ) -> None:
        assert description.team
        self.description, self.config, self.settings = description, config, config.agent_settings
        self._roles = {role.name: role for role in description.roles}
        self._parts = {role.name: Part(description, role.part) for role in description.roles}
        self._agents = description.team.agents
        self.members = {}
        for name, role in self._roles.items():
            own = {"num_envs": len(self.rows(name)), "seed": derive_seed(config.seed, name, 31)}
            self.members[name] = make(
                description_of(description, role), config.model_copy(update=own)
            )

    def rows(self, role: str, count: int | None = None) -> np.ndarray:
        """Its own, among `count` rows or the run's."""
        is_own = [agent in self._roles[role].agents for agent in self._agents]
        return np.flatnonzero(np.resize(is_own, count or self.config.num_envs))

    def initial_carry(self) -> Nest:
        return {name: member.initial_carry() for name, member in self.members.items()}

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return {name: x.draw_noise(subkey(key, name), shape) for name, x in self.members.items()}

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        count, decisions = next(iter(observation.values())).shape[0], {}
        for name, member in self.members.items():
            rows = self.rows(name, count)
            # LiteRT sums a lone row in another order, and `num_workers` must change nothing.
            taken = np.resize(rows, max(len(rows), 2))
            given = (self._parts[name].observation(observation), carry[name], noise and noise[name])
            seen, own_carry, own_noise = _gathered(given, taken)
            decision = member.act(self._packed(name, seen), own_carry, own_noise, progress)
            place = np.minimum(np.searchsorted(rows, np.arange(count)), len(rows) - 1)
            decisions[name] = _gathered(decision, place)
        return Decision(
            self._joined({name: x.action for name, x in decisions.items()}, count),
            {name: x.carry for name, x in decisions.items()},
            {name: x.extras for name, x in decisions.items()},
        )

    def own_steps(self, role: str, steps: Transition) -> Transition:
        """A role's part of each of the team's steps `[T, B, ...]`, still in all rows."""
        part = self._parts[role]

        def seen(whole: Tensors) -> Tensors:
            packed = self._packed(role, merge_axes(part.observation(whole)))
            return {
                k: tf.reshape(x, [*steps.reward.shape, *x.shape[1:]]) for k, x in packed.items()
            }

        action = {kind: x[..., getattr(part, kind)] for kind, x in steps.action.items()}
        return steps._replace(
            observation=seen(steps.observation),
            next_observation=seen(steps.next_observation),
            action={kind: x for kind, x in action.items() if x.shape[-1]},
            extras=steps.extras[role],
        )

    def stages(self) -> list[Stage]:
        return []

    def summary(self) -> dict[str, str]:
        return next(iter(self.members.values())).summary()

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        return [text for member in self.members.values() for text in member.warnings(scalars)]

    @cached_property
    def variables(self) -> Nest:
        """As an agent's, with the role second in each name: `networks/ROLE/actor/...`."""
        kinds = next(iter(self.members.values())).variables
        return {x: {name: y.variables[x] for name, y in self.members.items()} for x in kinds}

    def _packed(self, role: str, observation: Tensors) -> Tensors:
        return Packing(self.members[role].description).pack(observation, tf.reshape, tf.concat)

    def _joined(self, actions: Mapping[str, Tensors], count: int) -> Tensors:
        """The team's action. Roles with the same spaces share a part of it."""
        parts: dict[int, Tensors] = {}
        for name, action in actions.items():
            is_own = np.isin(np.arange(count), self.rows(name, count))[:, None]
            so_far = parts.setdefault(self._roles[name].part, action)
            so_far |= {kind: tf.where(is_own, x, so_far[kind]) for kind, x in action.items()}
        in_order = [parts[index] for index in sorted(parts)]
        kinds = {kind for part in in_order for kind in part}
        return {x: tf.concat([y[x] for y in in_order if x in y], axis=1) for x in sorted(kinds)}


def members_of(agent: Agent) -> dict[str, Agent]:
    return agent.members if isinstance(agent, Roles) else {ONLY_ROLE: agent}


def by_role(values: Mapping[str, Any]) -> Nest:
    """For a checkpoint, in which an only role has no name."""
    return values.get(ONLY_ROLE, values)


def _gathered(nest: Nest, rows: np.ndarray) -> Nest:
    return tf.nest.map_structure(lambda x: x if x is None else tf.gather(x, rows), nest)
