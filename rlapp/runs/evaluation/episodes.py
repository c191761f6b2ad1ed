"""Plays episodes side by side, each decided by its own seed alone."""

import math
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import gymnasium
import numpy as np

from rlapp.core.spaces import Arrays, EnvDescription
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import CheckpointError, UsageError
from rlapp.runs.storage.stored_spaces import describe, same_spaces

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy


DEFAULT_CAP = 10_000


class Result(NamedTuple):
    """One finished episode."""

    number: int  # from 0
    total: float  # the player's rewards, less its opponent's
    length: int
    capped: bool
    success: float  # the environment's last word on it, or NaN


@dataclass
class Episode:
    """An episode in play."""

    number: int
    adapter: EnvAdapter
    cap: float
    observation: Arrays = field(default_factory=dict)
    opponent_to_move: bool = False
    moves: list[Arrays] = field(default_factory=list)  # kept only in two-player games
    total: float = 0.0
    length: int = 0
    success: float = math.nan
    ended: bool = False

    @property
    def over(self) -> bool:
        return self.ended or self.length >= self.cap

    def step(self, action: Arrays) -> None:
        self.observation, reward, terminated, truncated, success = self.adapter.step(action)
        self.total += -float(reward) if self.opponent_to_move else float(reward)
        self.length += 1
        self.ended = terminated or truncated
        if not math.isnan(success):
            self.success = float(success)
        if self.adapter.description.players == 2:
            self.moves.append(action)
            self.opponent_to_move = not self.opponent_to_move

    def result(self) -> Result:
        return Result(self.number, self.total, self.length, not self.ended, self.success)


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
    def __init__(self, policy: "Policy", stochastic: bool) -> None:
        self._batch = policy.batch(stochastic)
        self.width: int = self._batch.width

    def start(self, slot: int, seed: int) -> None:
        self._batch.start(slot, seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        return self._batch.act({slot: episode.observation for slot, episode in episodes.items()})


class EnvMaker:
    """Makes a new environment for each episode, and checks the first against the policy.

    Some environments keep state that `reset` does not clear. If episodes shared one, their results
    would depend on how many ran side by side.
    """

    def __init__(self, recipe: EnvRecipe, wanted: EnvDescription, render_mode: str | None) -> None:
        self._recipe = recipe
        self._wanted = wanted
        self._render_mode = render_mode
        self._checked: EnvDescription | None = None

    def make(self) -> EnvAdapter:
        name = self._recipe.name
        with ExitStack() as on_failure:
            env = self._recipe.make(self._render_mode)
            on_failure.callback(env.close)
            adapter = EnvAdapter(env, name, self._checked)
            if self._checked is None and not same_spaces(adapter.description, self._wanted):
                raise CheckpointError(
                    f"The policy is for other spaces than those of {name}. "
                    "Use it with an environment like the one that it was trained on.\n"
                    f"  policy:      {describe(self._wanted)}\n"
                    f"  environment: {describe(adapter.description)}"
                )
            on_failure.pop_all()
        self._checked = adapter.description
        return adapter


@dataclass(frozen=True)
class Match:
    """Who plays, and in what."""

    envs: EnvMaker
    player: Player
    opponent: Player | None  # starts the odd-numbered games
    seed: int
    max_episode_steps: int | None

    def play(
        self,
        episodes: int,
        on_state: Callable[[Episode], None] | None = None,
        on_progress: Callable[[int], None] | None = None,
    ) -> Generator[Result, None, None]:
        """Yields episodes as they end. Close the generator to close their environments.

        `on_state` sees every state of one episode after another, so they run one at a time.
        """
        players = [self.player] if self.opponent is None else [self.player, self.opponent]
        width = 1 if on_state else min(player.width for player in players)
        live: dict[int, Episode] = {}
        started = done = 0
        try:
            while done < episodes:
                for slot in range(min(width, episodes)):
                    if slot not in live and started < episodes:
                        adapter = self.envs.make()
                        _require_unshared(adapter, live.values())
                        live[slot] = Episode(started, adapter, self._cap(adapter))
                        self._begin(slot, live[slot], players)
                        started += 1
                        if on_state:
                            on_state(live[slot])
                for is_opponent, player in enumerate(players):
                    waiting = {
                        slot: episode
                        for slot, episode in live.items()
                        if episode.opponent_to_move == is_opponent and not episode.over
                    }
                    for slot, action in player.act(waiting).items() if waiting else ():
                        live[slot].step(action)
                        if on_state:
                            on_state(live[slot])
                for slot in [slot for slot, episode in live.items() if episode.over]:
                    episode = live.pop(slot)
                    episode.adapter.close()
                    done += 1
                    yield episode.result()
                if on_progress:
                    on_progress(done)
        finally:
            with ExitStack() as closing:  # Closes all, even if one raises.
                for episode in live.values():
                    closing.callback(episode.adapter.close)

    def _begin(self, slot: int, episode: Episode, players: list[Player]) -> None:
        # Hashed, so that evaluations with adjacent seeds share no episodes.
        sequence = np.random.SeedSequence(self.seed, spawn_key=(episode.number,))
        env_seed, *player_seeds = (sequence.generate_state(3) >> 1).tolist()
        episode.observation = episode.adapter.reset(env_seed)
        episode.opponent_to_move = self.opponent is not None and episode.number % 2 == 1
        for player, seed in zip(players, player_seeds, strict=False):
            player.start(slot, seed)

    def _cap(self, adapter: EnvAdapter) -> float:
        if self.max_episode_steps is not None:
            return self.max_episode_steps
        layer = adapter.env
        while isinstance(layer, gymnasium.Wrapper):
            if isinstance(layer, gymnasium.wrappers.TimeLimit):
                return math.inf
            layer = layer.env
        return DEFAULT_CAP


def _require_unshared(adapter: EnvAdapter, others: Iterable[Episode]) -> None:
    if any(adapter.env.unwrapped is other.adapter.env.unwrapped for other in others):
        raise UsageError(
            "The factory returned the same environment twice, and episodes that run side by side "
            "would step each other's. Make a new one in each call."
        )
