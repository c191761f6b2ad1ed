"""Plays episodes, each decided by its own seed: side by side, where that gives the same results."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rlapp.core.info_numbers import InfoTotals
from rlapp.core.spaces import Arrays, EnvDescription
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.envs.hosted.episode_envs import SlotError, StepResult
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.slots import Slots
from rlapp.envs.hosted.view import PureView, Turn
from rlapp.errors import EnvError

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy

DEFAULT_CAP = 10_000
_STEPS_BEFORE_FIRST_CHECK = 16
_CHECKS = 3  # Of whole episodes, and as many more while none has been paid anything.


class EpisodeError(EnvError):
    """The episodes with these numbers have failed."""

    numbers: list[int]


class HistoryMattersError(Exception):
    """The episodes so far must be played again, one after another on one instance."""


class Result(NamedTuple):
    """One finished episode."""

    number: int  # from 0
    seed: int
    total: float  # the player's rewards, less its opponent's
    length: int
    capped: bool
    success: float  # the environment's last word on it, or NaN
    info: InfoTotals
    agent_returns: dict[str, float] | None = None  # `total` is their mean.


@dataclass
class Episode:
    """An episode in play."""

    number: int
    seed: int
    description: EnvDescription
    apply: Callable[..., Any]  # Calls a function with its `EnvAdapter`, wherever that is.
    cap: float
    observation: Arrays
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
    """Chooses actions for several episodes at once, each in a numbered slot."""

    @property
    def width(self) -> int:
        """How many slots it has."""

    def start(self, slot: int, seed: int) -> None:
        """An episode begins in this slot."""

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        """An action for each of the slots in which it is to move."""


class PolicyPlayer:
    def __init__(self, policy: "Policy", stochastic: bool, recipe: EnvRecipe) -> None:
        policy = policy.playing_in(recipe)
        # The true state is of use only in the environment whose rules the policy knows.
        self._rules = (
            policy.agent.rules if policy.agent.rules and recipe.name == policy.recipe.name else None
        )
        # By agent, where an episode has several: each has a carry of its own.
        self._batches = defaultdict[int, Any](lambda: policy.batch(stochastic))
        self._seeds: dict[int, int] = {}
        self.width: int = self._batches[0].width

    def start(self, slot: int, seed: int) -> None:
        self._seeds[slot] = seed
        self._batches[0].start(slot, seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        asked = defaultdict[int, dict[int, Arrays]](dict)
        for slot, episode in episodes.items():
            agent = episode.turn.agent if episode.turn else 0
            if episode.turn and episode.turn.is_new:
                self._batches[agent].start(slot, self._seeds[slot] + episode.decisions)
            asked[agent][slot] = episode.observation
            if self._rules and (leaves := episode.apply(_state_leaves)):
                asked[agent][slot] = episode.observation | self._rules.beside_observation(leaves)
        answers = (self._batches[agent].act(seen) for agent, seen in asked.items())
        return {slot: action for answer in answers for slot, action in answer.items()}


def _state_leaves(game: EnvAdapter) -> list[Any]:
    return game.env.state_leaves() if isinstance(game.env, PureView) else []


def episode_seed(seed: int, number: int, players: int) -> int:
    """Hashed, so that evaluations with adjacent seeds share no episodes.

    In a game it is odd where the opponent starts, which is in every second one.
    """
    drawn = int(np.random.SeedSequence(seed, spawn_key=(number,)).generate_state(1)[0] >> 1)
    return drawn if players == 1 else drawn // 2 * 2 + number % 2


class Match:
    """Who plays, and in what.

    Side by side on several instances, results are those of one instance only if an episode depends
    on its seed and nothing else. So some episodes are played twice, to see that they repeat.
    """

    def __init__(
        self,
        slots: Slots,
        description: EnvDescription,
        players: Sequence[Player],
        max_episode_steps: int | None,
    ) -> None:
        """A second player is the opponent."""
        self._slots = slots
        self._description = description
        self._players = players
        self._max_episode_steps = max_episode_steps
        self._live: dict[int, Episode] = {}  # By slot.

    def play(
        self,
        seeds: Mapping[int, int],
        on_state: Callable[[Episode], None] | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> Generator[Result, None, None]:
        """Yields the episodes with these numbers and seeds, as they end.

        `on_state` sees every state of one episode after another, so they run one at a time.
        """
        self._live, self._waiting = {}, list(seeds.items())[::-1]
        width = min(len(seeds), self._slots.most or len(seeds), *(x.width for x in self._players))
        width = 1 if on_state or self._slots.is_stateful else width
        self._checks_left = 2 * _CHECKS if width > 1 else 0
        self._may_widen = False
        try:
            while self._waiting or self._live:
                self._fill(width if self._may_widen else 1, on_state)
                self._step(on_state)
                yield from self._finish()
                on_step()
        except SlotError as cause:
            error = EpisodeError(str(cause))
            error.numbers = [self._live[slot].number for slot in cause.slots if slot in self._live]
            error.numbers = error.numbers or [number for number, _ in self._waiting[-1:]]
            raise error from cause.__cause__

    def _fill(self, width: int, on_state: Callable[[Episode], None] | None) -> None:
        for slot in range(width):
            if slot not in self._live and self._waiting and self._slots.has(slot):
                self._live[slot] = episode = self._begin(slot, *self._waiting[-1])
                self._waiting.pop()
                if on_state:
                    on_state(episode)

    def _begin(self, slot: int, number: int, seed: int) -> Episode:
        observation, has_time_limit = self._slots.call(slot, "start", seed)
        own_seeds = np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(2) >> 1
        for player, own_seed in zip(self._players, own_seeds.tolist(), strict=False):
            player.start(slot, own_seed)
        return Episode(
            number,
            seed,
            self._description,
            lambda *call: self._slots.call(slot, "apply", *call),
            self._max_episode_steps or (math.inf if has_time_limit else DEFAULT_CAP),
            observation,
            opponent_to_move=len(self._players) == 2 and seed % 2 == 1,
            turn=self._slots.call(slot, "turn"),
        )

    def _step(self, on_state: Callable[[Episode], None] | None) -> None:
        for is_opponent, player in enumerate(self._players):
            to_move = {
                slot: episode
                for slot, episode in self._live.items()
                if episode.opponent_to_move == is_opponent and not episode.over
            }
            actions = player.act(to_move) if to_move else {}
            for slot, result in self._slots.step(actions).items():
                episode, length = self._live[slot], self._live[slot].length
                episode.note(actions[slot], result)
                episode.turn = episode.turn and self._slots.call(slot, "turn")
                if on_state and episode.length > length:
                    on_state(episode)

    def _finish(self) -> list[Result]:
        results = []
        for slot, episode in list(self._live.items()):
            if episode.over:
                info = self._slots.call(slot, "end")
                outcome = (episode.total, episode.length, not episode.ended, episode.success)
                returns = dict(episode.turn.returns) if episode.turn else None
                results.append(Result(episode.number, episode.seed, *outcome, info, returns))
            is_early = not self._may_widen and episode.decisions >= _STEPS_BEFORE_FIRST_CHECK
            if self._checks_left > 0 and (episode.over or is_early):
                self._require_repeat(slot, episode)
            if episode.over:
                del self._live[slot]
        return results

    def _require_repeat(self, slot: int, episode: Episode) -> None:
        if not self._slots.call(slot, "repeats"):
            self._slots.is_stateful = True
            raise HistoryMattersError
        self._may_widen = True
        if episode.over:
            self._checks_left -= 2 if episode.total else 1
