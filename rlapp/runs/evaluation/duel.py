"""One game between a person and a policy."""

import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.errors import UsageError
from rlapp.runs.evaluation.episodes import Episode, Player, PolicyPlayer
from rlapp.runs.evaluation.match import Match
from rlapp.runs.evaluation.opponents import as_action, legal_moves, require_numbered_moves
from rlapp.spaces.description import Arrays

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy

UNDO = "undo"
# From the legal moves, and a function that gives a hint: a move, `UNDO`, or None to quit.
Ask = Callable[[list[int], Callable[[], int]], int | str | None]
Introduce = Callable[[tuple[str, str] | None], None]  # The person's side, and the policy's.
Show = Callable[[str, int | None], None]  # The board, and the policy's move if it has just moved.


class _QuitError(Exception):
    pass


class _UndoError(Exception):
    pass


@dataclass
class _Person:
    ask: Ask
    adviser: Player
    turns: list[int] = field(default_factory=list)  # The numbers of the moves that were theirs.
    width: int = 1

    def start(self, index: int, seed: int) -> None:
        self.adviser.start(index, seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        ((index, episode),) = episodes.items()
        description = episode.description
        legal = legal_moves(description, episode.observation)
        move = self.ask(legal, lambda: _number(self.adviser.act(episodes)[index]))
        if move is None:
            raise _QuitError
        if isinstance(move, str):
            raise _UndoError
        self.turns.append(len(episode.moves))
        return {index: as_action(description, move)}


@dataclass
class _Recorded:
    """Repeats the game's `moves` so far, and then adds those of its player."""

    player: Player
    moves: list[Arrays]
    width: int = 1

    def start(self, index: int, seed: int) -> None:
        self.player.start(index, seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        ((index, episode),) = episodes.items()
        if len(episode.moves) == len(self.moves):
            self.moves.append(self.player.act(episodes)[index])
        return {index: self.moves[len(episode.moves)]}


def duel(
    policy: "Policy", introduce: Introduce, ask: Ask, show: Show, second: bool
) -> float | None:
    """The person's rewards less the policy's, or None if they quit.

    To take a move back, the game is played again from its seed, up to that move.
    """
    builder, description = policy.builder, policy.description
    if description.players != 2:
        raise UsageError(
            f"{builder.name} is not a two-player game. See it played with `rlapp watch`."
        )
    require_numbered_moves(description, "`rlapp play`")
    moves: list[Arrays] = []
    adviser, opponent = (PolicyPlayer(policy, policy.stochastic, builder) for _ in range(2))
    person, seed = _Person(ask, adviser), 2 * secrets.randbits(30) + second
    players = [_Recorded(player, moves) for player in (person, opponent)]
    repeated = 0

    def show_state(episode: Episode) -> None:
        if len(episode.moves) >= repeated:
            board = episode.apply(_render) if mode else _observation_text(episode)
            is_news = episode.opponent_moved and len(episode.moves) > repeated
            show(str(board), _number(episode.moves[-1]) if is_news else None)

    with policy.opened_instances() as instances:
        with instances.eval_envs(builder, description) as envs, closing(envs):
            envs.open(0, seed)
            mode = envs.call(0, "apply", _text_mode)
            names = envs.call(0, "apply", _player_names)
        with instances.eval_envs(builder, description, mode) as envs:
            match = Match(envs, description, players, policy.config.eval.max_episode_steps)
            introduce((names[second], names[not second]) if names else None)
            while True:
                try:
                    (result,) = match.play([(0, seed)], show_state)
                except _UndoError:
                    repeated = person.turns.pop() if person.turns else len(moves)
                    del moves[repeated:]
                except _QuitError:
                    return None
                else:
                    return result.total


def _number(action: Arrays) -> int:
    return int(action["action"])


def _text_mode(game: EnvAdapter) -> str | None:
    return "ansi" if "ansi" in game.env.metadata.get("render_modes", ()) else None


def _player_names(game: EnvAdapter) -> list[str]:
    """What the board calls the player who starts and the other, if the game says."""
    names = game.env.metadata.get("player_names")
    return list(map(str, names)) if isinstance(names, list | tuple) and len(names) == 2 else []


def _render(game: EnvAdapter) -> str:
    return str(game.env.render())


def _observation_text(episode: Episode) -> str:
    leaves = episode.description.observations.leaves
    return "\n".join(f"{leaf.name}:\n{episode.observation[leaf.name]}" for leaf in leaves)
