"""Plays episodes, each decided by its own seed: side by side, where that gives the same results."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from statistics import fmean

import numpy as np

from rlapp.envs.vector.episode_envs import MOST_AT_ONCE, InstanceError
from rlapp.envs.vector.eval_envs import EvalEnvs
from rlapp.errors import EnvError
from rlapp.runs.evaluation.episodes import Episode, Player, Result
from rlapp.runs.evaluation.rows import AllRows, results_of_round
from rlapp.spaces.description import EnvDescription

DEFAULT_CAP = 10_000
_STEPS_BEFORE_FIRST_CHECK = 16
_CHECKS = 3  # Of whole episodes, and as many more while none has been paid anything.


class EpisodeError(EnvError):
    """The episodes with these numbers have failed."""

    numbers: list[int]


class HistoryMattersError(Exception):
    """The episodes so far must be played again, one after another on one instance."""


class Match:
    """Who plays, and in what.

    Side by side on several instances, results are those of one instance only if an episode depends
    on its seed and nothing else. So some episodes are played twice, to see that they repeat.
    """

    def __init__(
        self,
        envs: EvalEnvs,
        description: EnvDescription,
        players: Sequence[Player],
        max_episode_steps: int | None,
        sides: Sequence[int] = (),
    ) -> None:
        """A second player is the opponent. In a team it plays all `sides` of agents but one."""
        self._sides = np.array(sides)
        self._envs = envs
        self._description = description
        self.players = players
        self._max_episode_steps = max_episode_steps
        self._live: dict[int, Episode] = {}  # By index.

    def play(
        self,
        seeds: Iterable[tuple[int, int]],
        on_state: Callable[[Episode], None] | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> Generator[Result, None, None]:
        """Yields the episodes with these numbers and seeds, as they end.

        `on_state` sees every state of one episode after another, so they run one at a time.
        """
        first = self.players[0]
        rows = first.rows if isinstance(first, AllRows) and not on_state else 1
        rounds = (list(x) for _, x in itertools.groupby(seeds, lambda pair: pair[1] // rows))
        waiting = rounds if rows > 1 else ([pair] for pair in seeds)
        ahead = list(itertools.islice(waiting, 2))
        self._waiting = itertools.chain(ahead, waiting)
        self._live, self._next = {}, next(self._waiting, [])
        width = min(self._envs.most or MOST_AT_ONCE, *(player.width for player in self.players))
        width = 1 if on_state or self._envs.is_stateful or len(ahead) < 2 else int(width)
        self._checks_left = 2 * _CHECKS if width > 1 else 0
        if rows > 1 and not (self._envs.is_stateful or self._envs.most):
            self._checks_left = 1  # So that the next evaluation knows whether to start afresh.
        self._may_widen = False
        try:
            while self._next or self._live:
                self._fill(width if self._may_widen else 1, on_state)
                self._step(on_state)
                yield from self._finish()
                on_step()
        except InstanceError as cause:
            error = EpisodeError(str(cause))
            error.numbers = [
                self._live[index].number for index in cause.indices if index in self._live
            ]
            error.numbers = error.numbers or [number for number, _ in self._next[:1]]
            raise error from cause.__cause__

    def _fill(self, width: int, on_state: Callable[[Episode], None] | None) -> None:
        for index in range(width):
            if index not in self._live and self._next and self._envs.has(index, self._next[0][1]):
                self._live[index] = episode = self._begin(index, *self._next[0])
                episode.companions, self._next = self._next[1:], next(self._waiting, [])
                if on_state:
                    on_state(episode)

    def _begin(self, index: int, number: int, seed: int) -> Episode:
        observation, has_time_limit = self._envs.start(index, seed)
        own_seeds = np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(2) >> 1
        for player, own_seed in zip(self.players, own_seeds.tolist(), strict=False):
            player.start(index, own_seed)
        episode = Episode(
            number,
            seed,
            self._description,
            lambda *call: self._envs.call(index, "apply", *call),
            self._max_episode_steps or (math.inf if has_time_limit else DEFAULT_CAP),
            observation,
            opponent_to_move=len(self.players) == 2 and seed % 2 == 1,
        )
        self._note_turn(index, episode)
        return episode

    def _step(self, on_state: Callable[[Episode], None] | None) -> None:
        for is_opponent, player in enumerate(self.players):
            to_move = {
                index: episode
                for index, episode in self._live.items()
                if episode.opponent_to_move == is_opponent and not episode.over
            }
            actions = player.act(to_move) if to_move else {}
            for index, result in self._envs.step(actions).items():
                episode, length = self._live[index], self._live[index].length
                episode.note(actions[index], result)
                if episode.turn:
                    self._note_turn(index, episode)
                if on_state and episode.length > length:
                    on_state(episode)

    def _note_turn(self, index: int, episode: Episode) -> None:
        episode.turn = turn = self._envs.call(index, "turn")
        if turn and len(self.players) == 2:
            own_side = episode.seed % (self._sides.max() + 1)
            episode.opponent_to_move = self._sides[turn.row] != own_side

    def _finish(self) -> list[Result]:
        results = []
        for index, episode in list(self._live.items()):
            if episode.over:
                own = self._result(index, episode)
                results += results_of_round(episode) if episode.companions else [own]
            is_early = not self._may_widen and episode.decisions >= _STEPS_BEFORE_FIRST_CHECK
            if self._checks_left > 0 and (episode.over or is_early):
                self._require_repeat(index, episode)
            if episode.over:
                del self._live[index]
        return results

    def _result(self, index: int, episode: Episode) -> Result:
        outcome = (episode.total, episode.length, not episode.ended, episode.success)
        result = Result(episode.number, episode.seed, *outcome, self._envs.call(index, "end"))
        if not episode.turn:
            return result
        returns, successes = episode.turn.returns, episode.turn.successes
        if len(self.players) == 2:
            paid = np.array([*returns.values()])
            totals = np.array([paid[self._sides == x].mean() for x in range(self._sides.max() + 1)])
            is_own = self._sides == (side := episode.seed % len(totals))
            result = result._replace(total=fmean(totals[side] - totals))
            returns, successes = (
                dict(itertools.compress(returns.items(), is_own)),
                successes[is_own],
            )
        return result._replace(agent_returns=dict(returns), agent_successes=successes.tolist())

    def _require_repeat(self, index: int, episode: Episode) -> None:
        if not self._envs.call(index, "repeats"):
            self._envs.is_stateful = True
            raise HistoryMattersError
        self._may_widen = True
        if episode.over:
            self._checks_left -= 2 if episode.total else 1
