"""One game between a person and a policy."""

import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlapp.core.spaces import Arrays
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.errors import UsageError
from rlapp.runs.evaluation.episodes import Episode, Match, Player, PolicyPlayer
from rlapp.runs.evaluation.opponents import as_action, legal_moves, require_numbered_moves

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy

Ask = Callable[[list[int]], int | None]  # From the legal moves to one of them, or None to quit.
Show = Callable[[str, int | None], None]  # The board, and the policy's move if it has just moved.


class _QuitError(Exception):
    pass


@dataclass
class _Person:
    ask: Ask
    width: int = 1

    def start(self, slot: int, seed: int) -> None:
        """A person needs no seed."""

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        ((slot, episode),) = episodes.items()
        description = episode.description
        move = self.ask(legal_moves(description, episode.observation))
        if move is None:
            raise _QuitError
        return {slot: as_action(description, move)}


def duel(policy: "Policy", ask: Ask, show: Show, second: bool) -> float | None:
    """The person's rewards less the policy's, or None if they quit."""
    if policy.description.players != 2:
        raise UsageError(
            f"{policy.recipe.name} is not a two-player game. See it played with `rlapp watch`."
        )
    require_numbered_moves(policy.description, "`rlapp play`")

    def show_state(episode: Episode) -> None:
        board = episode.apply(_render) if mode else _observation_text(episode)
        policy_moved = episode.moves and episode.opponent_to_move == second
        show(str(board), int(episode.moves[-1]["action"]) if policy_moved else None)

    players: list[Player] = [_Person(ask), PolicyPlayer(policy, stochastic=False)]
    recipe, description, cap = (
        policy.recipe,
        policy.description,
        policy.config.eval.max_episode_steps,
    )
    with policy.opened_instances() as instances:
        with instances.slots(recipe, description) as slots, closing(slots):
            slots.has(0)
            mode = slots.call(0, "apply", _text_mode)
        with instances.slots(recipe, description, mode) as slots:
            match = Match(slots, description, players[::-1] if second else players, cap)
            try:
                (result,) = match.play({0: 2 * secrets.randbits(30)}, show_state)
            except _QuitError:
                return None
    return -result.total if second else result.total


def _text_mode(game: EnvAdapter) -> str | None:
    return "ansi" if "ansi" in game.env.metadata.get("render_modes", ()) else None


def _render(game: EnvAdapter) -> str:
    return str(game.env.render())


def _observation_text(episode: Episode) -> str:
    leaves = episode.description.observations.leaves
    return "\n".join(f"{leaf.name}:\n{episode.observation[leaf.name]}" for leaf in leaves)
