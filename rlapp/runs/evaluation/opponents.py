"""Opponents for two-player games: random, minimax, perfect, or another checkpoint."""

import copy
import logging
import math
import re
from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.games.solved import SOLVERS, Solver
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import CheckpointError, EnvError, UsageError
from rlapp.runs.evaluation.episodes import Episode, Player, PolicyPlayer
from rlapp.runs.policy_base import PolicyBase
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.trust import require_trusted
from rlapp.spaces.description import Arrays, EnvDescription
from rlapp.spaces.sets import differs_only_in_rows
from rlapp.system import paths
from rlapp.system.user_imports import split_name

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy

_DEFAULT_DEPTH = 2
_MOST_DEPTH = 99

logger = logging.getLogger(__name__)


class _Scripted(ABC):
    """Takes the first of the best moves, after shuffling them with the episode's own seed."""

    width = 2**16

    def __init__(self) -> None:
        self._generators: dict[int, np.random.Generator] = {}

    @abstractmethod
    def choose(self, episode: Episode, moves: list[int]) -> int: ...

    def start(self, index: int, seed: int) -> None:
        self._generators[index] = np.random.default_rng(seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        actions = {}
        for index, episode in episodes.items():
            description = episode.description
            moves = legal_moves(description, episode.observation)
            self._generators[index].shuffle(moves)
            actions[index] = as_action(description, self.choose(episode, moves))
        return actions


class RandomOpponent(_Scripted):
    def choose(self, episode: Episode, moves: list[int]) -> int:
        return moves[0]


class MinimaxOpponent(_Scripted):
    """Looks `depth` moves ahead in copies of the game, and judges by rewards alone."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self._depth = depth

    def choose(self, episode: Episode, moves: list[int]) -> int:
        return episode.apply(_search, moves, self._depth, -math.inf, math.inf)[1]


class PerfectOpponent(_Scripted):
    def __init__(self, solve: Solver) -> None:
        super().__init__()
        self._solve = solve

    def choose(self, episode: Episode, moves: list[int]) -> int:
        return self._solve([int(action["action"]) for action in episode.moves], moves)


def choose_opponent(name: str, env: str, description: EnvDescription) -> _Scripted | Checkpoint:
    """What `name` stands for in this game. Refuses what cannot play it, and needs no TensorFlow."""
    kind, colon, depth = name.strip().lower().partition(":")
    if kind != "minimax" and (colon or kind not in ("random", "perfect")):
        return _opposing_checkpoint(name, description)
    require_numbered_moves(description, f"The {kind} opponent")
    if kind == "random":
        return RandomOpponent()
    if kind == "perfect":
        game = split_name(env)[1]
        if not (solver := SOLVERS.get(game) or SOLVERS.get(f"{game}-v0")):
            raise UsageError(
                f"The perfect opponent plays only {', '.join(SOLVERS)}, not {env}. "
                "Use minimax, or minimax:N to look N moves ahead."
            )
        return PerfectOpponent(solver)
    if colon and not (re.fullmatch("[0-9]{1,9}", depth) and 1 <= int(depth) <= _MOST_DEPTH):
        raise UsageError(f"{name!r} needs a depth from 1 to {_MOST_DEPTH}, as in minimax:4.")
    return MinimaxOpponent(int(depth) if colon else _DEFAULT_DEPTH)


def make_opponent(name: str, builder: EnvBuilder, against: PolicyBase, stochastic: bool) -> Player:
    opponent = choose_opponent(name, builder.name, against.description)
    if isinstance(opponent, Checkpoint):
        policy = _load_opponent(
            opponent.path.resolve(), opponent.weights_sha256, stochastic, against.device_name
        )
        with against.opened_instances() as instances:
            return PolicyPlayer(policy.fitted_to(builder, instances), stochastic, builder)
    return opponent


def require_numbered_moves(description: EnvDescription, who: str) -> None:
    if not isinstance(description.action_space, gymnasium.spaces.Discrete):
        raise UsageError(
            f"{who} needs Discrete actions, and this game has {description.action_space}. "
            "Number its moves, in the environment or a wrapper."
        )


def legal_moves(description: EnvDescription, observation: Arrays) -> list[int]:
    legal = description.mask_in(observation)
    legal = np.ones(description.mask_size, bool) if legal is None else legal
    first, _ = description.actions.leaves[0].bounds
    return (np.flatnonzero(legal) + first).tolist()


def as_action(description: EnvDescription, move: int) -> Arrays:
    (leaf,) = description.actions.leaves
    return {leaf.name: np.asarray(move, leaf.action_dtype)}


def _opposing_checkpoint(name: str, description: EnvDescription) -> Checkpoint:
    if not paths.exists(name):
        raise UsageError(
            f"There is no opponent {name!r}. Choose random, minimax, minimax:N, perfect, "
            "or the path of a checkpoint or run."
        )
    checkpoint = find_checkpoint(name)
    try:
        if not differs_only_in_rows(checkpoint.description, description, checkpoint.config):
            checkpoint.require_spaces(description)
    except CheckpointError as error:
        raise CheckpointError(f"The opponent cannot play this game. {error}") from None
    require_trusted(checkpoint.config, [checkpoint.config.network.encoder], checkpoint.path)
    return checkpoint


@lru_cache(maxsize=2)
def _load_opponent(path: Path, weights_sha256: str, stochastic: bool, device: str) -> "Policy":
    """Cached, so that a run's many evaluations compile their opponent once."""
    from rlapp.runs.policy import load

    if not stochastic:
        logger.warning(
            "Two greedy policies repeat the same two games, unless the game itself is random. "
            "`rlapp eval --stochastic` varies them."
        )
    return load(path, device=device)


def _search(
    game: EnvAdapter, moves: list[int], depth: int, alpha: float, beta: float
) -> tuple[float, int]:
    """Negamax with alpha-beta cuts: the mover's value, and the first move that reaches it."""
    best = (-math.inf, moves[0])
    for move in moves:
        child = _copy(game)
        observation, value, terminated, truncated, _ = child.step(as_action(game.description, move))
        if depth > 1 and not (terminated or truncated):
            replies = legal_moves(game.description, observation)
            if child.moves_again:
                value += _search(child, replies, depth - 1, alpha - value, beta - value)[0]
            else:
                value -= _search(child, replies, depth - 1, value - beta, value - alpha)[0]
        if value > best[0]:
            best = (value, move)
        alpha = max(alpha, value)
        if alpha >= beta:
            break
    return best


def _copy(game: EnvAdapter) -> EnvAdapter:
    # Spaces and specs are most of what a deep copy would spend its time on.
    layers: list[Any] = [game.env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    parts = (part for layer in layers for part in vars(layer).values())
    shared = {id(part): part for part in parts if isinstance(part, gymnasium.Space | EnvSpec)}
    try:
        env = copy.deepcopy(game.env, shared)
    except Exception as error:
        raise EnvError(
            f"The minimax opponent searches copies of the game, and copy.deepcopy failed: {error}. "
            "Give the environment a __deepcopy__ method, or use the random opponent."
        ) from None
    return game.around(env)
