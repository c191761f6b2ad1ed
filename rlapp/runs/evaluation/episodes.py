"""An episode in play, its result, and who plays it."""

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
        # By agent, where an episode has several: each has a carry of its own.
        self._batches = defaultdict[int, Any](lambda: policy.batch(stochastic))
        self._seeds: dict[int, int] = {}
        self.width: int = self._batches[0].width

    def for_rows(self, rows: int, seed: int) -> "RowsPlayer":
        return self._batches[0].for_rows(rows, seed)

    def start(self, index: int, seed: int) -> None:
        self._seeds[index] = seed
        self._batches[0].start(index, seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        asked = defaultdict[int, dict[int, Arrays]](dict)
        for index, episode in episodes.items():
            agent = episode.turn.agent if episode.turn else 0
            if episode.turn and episode.turn.is_new:
                self._batches[agent].start(index, self._seeds[index] + episode.decisions)
            asked[agent][index] = episode.observation
            if self._rules and (leaves := episode.apply(_state_leaves)):
                asked[agent][index] = episode.observation | self._rules.beside_observation(leaves)
        answers = (self._batches[agent].act(seen) for agent, seen in asked.items())
        return {index: action for answer in answers for index, action in answer.items()}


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
