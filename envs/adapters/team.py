"""A PettingZoo game as a batch, with a row for each of its agents."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlapp.core.metrics.info_numbers import NOT_COUNTED, numbers_in
from rlapp.envs.adapters.batch import Batch
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.envs.adapters.team_state import TeamState
from rlapp.envs.adapters.wrappers import usable_part
from rlapp.errors import ContractError, EnvError
from rlapp.spaces.description import MASK, EnvDescription, TeamDescription
from rlapp.spaces.masks import MISSING_MASK, read_mask
from rlapp.spaces.observations import ObservationRows
from rlapp.spaces.roles import Part, roles_by_name
from rlapp.spaces.sequences import with_padding

UNSEEN = object()  # In place of an observation that the game does not give.
_LATE_MASK = (
    f"`info` has an `{MASK}`, and had none after `reset`. Give it one there too, even before the "
    "agent's turn, or put the mask into its observation."
)


class Moved(NamedTuple):
    """What a move led to, each by agent."""

    rewards: Mapping[Any, Any]
    terminated: Mapping[Any, Any]
    truncated: Mapping[Any, Any]


class Team(Batch):
    """An agent's transition runs from its move to its next turn, or else to the game's end.

    So it holds what the agent is paid on others' turns, and after it has left.
    """

    takes_turns: bool

    def __init__(self, env: Any, options: ShimOptions) -> None:
        self.agents = list(getattr(env, "possible_agents", ()))
        if not self.agents:
            raise EnvError(f"{options.name} has no `possible_agents`. List them all in `__init__`.")
        own = [(env.observation_space(x), env.action_space(x)) for x in self.agents]
        pairs = [pair for row, pair in enumerate(own) if own.index(pair) == row]
        self.part_of = [pairs.index(pair) for pair in own]
        seen = [with_padding(space, *options.padding) for space, _ in pairs]
        if len(pairs) == 1 and not self.takes_turns:  # Only then is what is left out watched.
            seen = [usable_part(seen[0]) or seen[0]]
        self._own = [EnvDescription(x, pair[1]) for x, pair in zip(seen, pairs, strict=True)]
        joined = (seen, [actions for _, actions in pairs])
        observations, actions = (gym.spaces.Tuple(x) if len(x) > 1 else x[0] for x in joined)
        super().__init__(env, EnvDescription(observations, actions), len(self.agents))
        self.roles = roles_by_name(list(map(str, self.agents)), self.part_of)
        self.steps = 0  # In this episode.
        self.paid = np.zeros(self.rows)  # In the latest step.
        self.said = np.full(self.rows, np.nan)  # Each one's last word on success in this episode.
        self.is_new = np.ones(self.rows, bool)  # Whether it has yet to move, since it joined.
        self._has_spoken = np.zeros(self.rows, bool)  # Of success, in any episode.
        self._gives_masks = np.zeros(self.rows, bool)
        self._reports_failures = False
        self._time_limit = options.time_limit(None)
        self._row_of = {agent: row for row, agent in enumerate(self.agents)}

    @abstractmethod
    def _begin(self, seed: int) -> None: ...

    @abstractmethod
    def _move(self, actions: dict[Any, Any]) -> Moved: ...

    @abstractmethod
    def observation_of(self, agent: Any) -> Any:
        """After the latest move. It may be `UNSEEN`."""

    @abstractmethod
    def _info_of(self, agent: Any) -> Mapping[str, Any]: ...

    @abstractmethod
    def _next_to_move(self) -> np.ndarray:
        """`[rows]`, among those that are `_present`."""

    @property
    def is_over(self) -> bool:
        """After a step."""
        return not self._present.any()

    @property
    def has_leavers(self) -> bool:
        """Whether someone has left a game that goes on."""
        return bool(self._ends.any())

    @property
    def completed(self) -> np.ndarray:
        return self._completed

    def reset(self, seed: int) -> None:
        self._begin(seed)
        self.steps, self._gone = 0, set[Any]()
        self.is_new[:], self.said = True, np.full(self.rows, np.nan)
        self._owed = np.zeros(self.rows)  # Since each one's latest move.
        self._has_moved = np.zeros(self.rows, bool)  # And its transition is not yet complete.
        self._ends = np.zeros((2, self.rows), bool)  # Whether that is terminated, or truncated.
        self._present = self._find_present()
        if self.is_over:
            raise ContractError("`agents` is empty after `reset`. List those that act first.")
        self.active = self._next = self._next_to_move()
        if not self._is_described:
            self._describe_team()
        self._look()

    def step(self, actions: Sequence[np.ndarray]) -> None:
        values = self.description.actions.unflatten_batch(actions)
        acting = np.flatnonzero(self.active).tolist()
        own = (values[row][self.part_of[row]] if self._own[1:] else values[row] for row in acting)
        moved = self._move(dict(zip((self.agents[row] for row in acting), own, strict=True)))
        self.steps += 1
        self._has_moved |= self.active
        self.is_new &= ~self.active
        self._pay(moved.rewards)
        self._note_numbers(acting)
        self._note_ends(moved)
        self._next = self._present if self.is_over else self._next_to_move()
        self._completed = self._has_moved & (self._next | self.is_over)
        self._look()
        goes_on = self._completed & ~self._ends.any(axis=0)
        for final, current in zip(self.final.arrays, self.current.arrays, strict=True):
            final[goes_on] = current[goes_on]
        self.reward[:] = np.where(self._completed, self._owed, 0)
        self.terminated[:], self.truncated[:] = self._ends & self._completed
        self._owed[self._completed] = self._ends[:, self._completed] = 0
        self._has_moved &= ~self._completed
        self._check_outcome(acts=goes_on)

    def go_on(self, seed: int) -> None:
        if self.is_over:
            self.reset(seed)
        else:
            self.active = self._next

    def logged_successes(self) -> np.ndarray:
        """Silence is a failure, unless it seems that other agents speak for the team."""
        is_silent = np.isnan(self.said)
        self._has_spoken |= ~is_silent
        self._reports_failures |= bool((self.said == 0).any())
        is_spoken_for = self._reports_failures | (self._has_spoken.any() & ~self._has_spoken)
        if self._reports_failures and self.is_over and is_silent.all():
            return self.said
        return np.where(is_silent & is_spoken_for & self.ended, NOT_COUNTED, self.said)

    def _describe_team(self) -> None:
        """Only the first reset shows which agents have masks, and whether there is a state."""
        masked = {part for row, part in enumerate(self.part_of) if self._has_mask(row)}
        unmasked = {self.part_of[x] for x in np.flatnonzero(self.active)} - masked
        self._own = [
            replace(own, masked=bool(masked and own.mask_size and part not in unmasked))
            for part, own in enumerate(self._own)
        ]
        self._states = TeamState(self.env, [self._own[part] for part in self.part_of])
        parts = tuple(self._own) if self._own[1:] else ()
        team = TeamDescription(tuple(map(str, self.agents)), self.roles, parts, self._states.size)
        self.description = replace(self.description, team=team)
        self._describe(any(x.has_masks if parts else x.masked for x in self._own))
        self._parts = [Part(self.description, part) for part in range(len(self._own))]
        self._views = {
            id(rows): [self._view(rows, part) for part in self._parts]
            for rows in (self.current, self.final)
        }

    def _view(self, rows: ObservationRows, part: Part) -> ObservationRows:
        whole = dict(zip(self.description.observation_fields, rows.arrays, strict=True))
        return ObservationRows(part.description, list(part.observation(whole).values()))

    def _has_mask(self, row: int) -> bool:
        return self._info_of(self.agents[row]).get(MASK) is not None

    def _pay(self, rewards: Mapping[Any, Any]) -> None:
        self.paid[:] = [np.asarray(rewards.get(agent, 0)).item() for agent in self.agents]
        self.paid[~self._present & ~np.isfinite(self.paid)] = 0  # A filler for one that is absent.
        self._owed += np.where(self._has_moved, self.paid, 0)

    def _note_numbers(self, acting: list[int]) -> None:
        self.numbers = {}
        for row in acting:
            for key, value in numbers_in(self._info_of(self.agents[row])).items():
                self.numbers.setdefault(key, np.full(self.rows, np.nan))[row] = value
        if self.numbers:
            self.said = np.where(np.isnan(said := self.successes()), self.said, said)

    def _note_ends(self, moved: Moved) -> None:
        for agent in moved.terminated.keys() | moved.truncated.keys():
            has_ended = moved.terminated.get(agent) or moved.truncated.get(agent)
            (self._gone.add if has_ended else self._gone.discard)(agent)
        self._gone.intersection_update(self.env.agents)  # One that is listed again has come back.
        before, staying = self._present, self._find_present()
        is_cut = self._time_limit is not None and self.steps >= self._time_limit
        self._present = staying & (not is_cut)
        for row in np.flatnonzero(before & ~self._present & self._has_moved).tolist():
            agent = self.agents[row]
            is_truncated = bool(moved.truncated.get(agent))
            # One that is gone without a word has terminated.
            is_terminated = moved.terminated.get(agent) or not (staying[row] or is_truncated)
            self._ends[:, row], self.is_new[row] = (is_terminated, is_truncated or is_cut), True
            self._write(self.final, row, is_needed=not is_terminated, acts=False)

    def _look(self) -> None:
        reads_all = self.state is not None and self._states.is_of_observations
        for row in np.flatnonzero(self._present if reads_all else self._next).tolist():
            self._write(self.current, row, is_needed=True, acts=self._next[row])
        self._check(self.current, self._next)
        if self.state is not None:
            views = self._views[id(self.current)]
            seen = ([x[row] for x in views[part].arrays] for row, part in enumerate(self.part_of))
            self.state = self._states.read(seen, self._present)

    def _write(self, into: ObservationRows, row: int, is_needed: bool, acts: bool) -> None:
        agent, part = self.agents[row], self._parts[self.part_of[row]]
        own, description = self._views[id(into)][self.part_of[row]], part.description
        try:
            if (observation := self.observation_of(agent)) is UNSEEN:
                if is_needed:
                    raise ContractError("there is no observation.")
                return
            own.write(row, observation)
            mask = self._info_of(agent).get(MASK)
            if own.masks is not None:
                if mask is None and acts and self._gives_masks[row] and not self._own[1:]:
                    raise ContractError(MISSING_MASK)
                self._gives_masks[row] |= mask is not None
                own.masks[row] = True if mask is None else read_mask(description, mask)
            elif mask is not None and acts and description.mask_size and not description.has_masks:
                raise ContractError(_LATE_MASK)
            elif into.masks is not None and description.has_masks:
                seen = zip(description.observation_fields, own.arrays, strict=True)
                into.masks[row, part.mask] = description.mask_in({k: x[row] for k, x in seen})
        except ContractError as error:
            raise ContractError(f"{self._name_row(row)}, {error}") from None

    def _find_present(self) -> np.ndarray:
        if unknown := [agent for agent in self.env.agents if agent not in self._row_of]:
            raise ContractError(f"`{unknown[0]}` is in `agents`, but not in `possible_agents`.")
        present = np.zeros(self.rows, bool)
        present[[self._row_of[x] for x in self.env.agents if x not in self._gone]] = True
        return present

    def _name_row(self, row: int) -> str:
        return f"for the agent `{self.agents[row]}`"
