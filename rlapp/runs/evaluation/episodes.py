"""An episode in play, its result, and who plays it."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.adapters.shim import PureShim, Turn
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.episode_envs import StepResult
from rlapp.spaces.description import Arrays, EnvDescription
from rlapp.spaces.roles import Part

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy


class Result(NamedTuple):
    """One finished episode."""

    number: int  # from 0
    seed: int
    total: float  # the player's rewards, less its opponent's
    length: int
    capped: bool
    success: float  # the environment's last word on it, or NaN
    info: InfoTotals
    agent_returns: dict[str, float] | None = None
    agent_successes: list[float] | None = None  # As `success`, of each agent that the player was.


@dataclass
class Episode:
    """An episode in play."""

    number: int
    seed: int
    description: EnvDescription
    apply: Callable[..., Any]  # Calls a function with its `EnvAdapter`, wherever that is.
    cap: float
    observation: Arrays
    # Played in the other rows of its vector at the same time: their numbers and seeds.
    companions: list[tuple[int, int]] = field(default_factory=list)
    opponent_to_move: bool = False
    opponent_moved: bool = False  # Whether the latest move was its.
    moves: list[Arrays] = field(default_factory=list)  # kept only in two-player games
    total: float = 0.0
    decisions: int = 0
    turn: Turn | None = None  # If there are several agents, which decide one after another.
    success: float = math.nan
    ended: bool = False
    last_step: tuple[Arrays, float, bool, bool] | None = None  # Action, reward and the two ends.

    @property
    def length(self) -> int:
        return self.turn.steps if self.turn else self.decisions

    @property
    def over(self) -> bool:
        return self.ended or self.length >= self.cap

    def note(self, action: Arrays, result: StepResult) -> None:
        self.observation, reward, terminated, truncated, success, moves_again = result
        self.total += -float(reward) if self.opponent_to_move else float(reward)
        self.decisions += 1
        self.last_step = (action, float(reward), terminated, truncated)
        self.ended = terminated or truncated
        if not math.isnan(success):
            self.success = float(success)
        if self.description.players == 2:
            self.moves.append(action)
            self.opponent_moved = self.opponent_to_move
            self.opponent_to_move ^= not moves_again


class Player(Protocol):
    """Chooses actions for several episodes at once, each under the index of its instance."""

    @property
    def width(self) -> int:
        """How many episodes it can play at once."""

    def start(self, index: int, seed: int) -> None:
        """An episode begins at this index."""

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        """An action for each episode in which it is to move."""


# From `[rows, ...]` of each observation field, and which rows start an episode, to the action's.
RowsPlayer = Callable[[Arrays, np.ndarray], list[np.ndarray]]


class PolicyPlayer:
    def __init__(self, policy: "Policy", stochastic: bool, builder: EnvBuilder) -> None:
        policy = policy.playing_in(builder)
        # The true state is of use only in the environment whose rules the policy knows.
        self._rules = policy.rules if policy.rules and builder.name == policy.builder.name else None
        self._policy, self._stochastic = policy, stochastic
        # By agent, where an episode has several: each has a carry of its own.
        self._batches: dict[str | None, Any] = {}
        self._part = functools.cache(functools.partial(Part, policy.description))
        self._seeds: dict[int, int] = {}
        roles = [role.name for role in policy.description.roles] or [""]
        self.width: int = min(policy.for_agent(x).batch(stochastic).width for x in roles)

    def for_rows(self, rows: int, seed: int) -> "RowsPlayer":
        return self._batch(None).for_rows(rows, seed)

    def start(self, index: int, seed: int) -> None:
        self._seeds[index] = seed
        if not self._policy.description.roles[1:]:
            self._batch(None).start(index, seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        asked = defaultdict[tuple[str | None, int], dict[int, Arrays]](dict)
        for index, episode in episodes.items():
            turn, seen = episode.turn, episode.observation
            who = (turn.agent, turn.part) if turn else (None, 0)
            if turn and turn.is_new:
                self._batch(*who).start(index, self._seeds[index] + episode.decisions)
            if self._rules and (leaves := episode.apply(_state_leaves)):
                seen = seen | self._rules.beside_observation(leaves)
            asked[who][index] = self._part(turn.part).observation(seen) if turn else seen
        actions = {}
        for (agent, part), observations in asked.items():
            for index, action in self._batch(agent, part).act(observations).items():
                actions[index] = self._part(part).whole_action(action) if agent else action
        return actions

    def _batch(self, agent: str | None, part: int | None = None) -> Any:
        if agent not in self._batches:
            self._batches[agent] = self._policy.for_agent(agent, part).batch(self._stochastic)
        return self._batches[agent]


def _state_leaves(game: EnvAdapter) -> list[Any]:
    return game.env.state_leaves() if isinstance(game.env, PureShim) else []


def episode_seed(seed: int, number: int, sides: int, rows: int = 1) -> int:
    """Hashed, so that evaluations with adjacent seeds share no episodes.

    Its remainder is the player's side in a game, or its row in a vector. Both are taken in turn,
    and the rows from a random one on.
    """
    key = (number // rows,)
    drawn = int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0] >> 1)
    if rows > 1:
        return drawn // rows * rows + (drawn + number) % rows
    return drawn // sides * sides + number % sides
