"""Scores a vector over all its rows alike. A round is the first episode of each, after a reset."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rlapp.envs.adapters.shim import ALL_ROWS
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.adapters.vector import OneRow, Steering
from rlapp.runs.evaluation.episodes import Episode, Player, PolicyPlayer, Result, RowsPlayer
from rlapp.spaces.description import Arrays


class AllRows:
    """Has a player act in every row, since what one row does may matter to the others."""

    width = 1

    def __init__(self, player: Player, rows: int) -> None:
        self._player, self.rows = player, rows

    def start(self, index: int, seed: int) -> None:
        """The round's seed is used instead, so that each of its episodes can be played again."""

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        ((index, episode),) = episodes.items()
        first, row = divmod(episode.seed, self.rows)
        if not episode.decisions:
            self._choose: RowsPlayer = (
                self._player.for_rows(self.rows, first)
                if isinstance(self._player, PolicyPlayer)
                else partial(self._row_by_row, episode, np.random.default_rng([first, 1]))
            )
        actions = self._choose(*episode.apply(_seen_by_all))
        leaves = zip(episode.description.actions.leaves, actions, strict=True)
        own: dict[str, Any] = {leaf.name: array[row] for leaf, array in leaves}
        own[ALL_ROWS] = Steering(actions, is_round=bool(episode.companions))
        return {index: own}

    def _row_by_row(
        self, episode: Episode, seeds: np.random.Generator, seen: Arrays, is_new: np.ndarray
    ) -> list[np.ndarray]:
        actions = []
        for row in range(self.rows):
            if is_new[row]:
                self._player.start(row, int(seeds.integers(2**31)))
            own = replace(
                episode,
                seed=episode.seed // self.rows * self.rows + row,
                observation={name: array[row] for name, array in seen.items()},
                apply=partial(episode.apply, _from_row, row),
            )
            actions.append(self._player.act({row: own})[row])
        leaves = episode.description.actions.leaves
        return [np.array([action[leaf.name] for action in actions]) for leaf in leaves]


def results_of_round(episode: Episode) -> list[Result]:
    """Its own and its companions'."""
    outcomes = episode.apply(_outcomes)
    played = [(episode.number, episode.seed), *episode.companions]
    return [Result(number, seed, *outcomes[seed % len(outcomes)]) for number, seed in played]


def rows_differ(results: Sequence[Result], rows: int) -> bool:
    """Whether some figure depends on the row by more than chance, in two or more whole rounds."""
    keys = sorted({key for result in results for key in result.info.sums})
    by_row = sorted(results, key=lambda result: result.seed % rows)
    figures = [
        [x.total, x.length, *(x.info.sums.get(key, [0.0])[0] for key in keys)] for x in by_row
    ]
    table = np.reshape(figures, (rows, -1, 2 + len(keys)))  # [rows, rounds, figures]
    table, rounds = table - table[0, 0], table.shape[1]
    between = rounds * table.mean(axis=1).var(axis=0, ddof=1)
    within = table.var(axis=1, ddof=1).mean(axis=0)
    # An analysis of variance. The bound is near the F distribution's last hundredth, or above it.
    return bool((between > (3 + 60 / (rows * (rounds - 1))) * within).any())


def _shim(adapter: EnvAdapter) -> OneRow:
    shim = adapter.env.unwrapped
    assert isinstance(shim, OneRow)
    return shim


def _seen_by_all(adapter: EnvAdapter) -> tuple[Arrays, np.ndarray]:
    shim = _shim(adapter)
    fields = shim.batch.description.observation_fields
    return dict(zip(fields, shim.batch.current.arrays, strict=True)), shim.is_new


def _from_row(adapter: EnvAdapter, row: int, function: Callable[..., Any], *arguments: Any) -> Any:
    adapter.observation = _shim(adapter).observation_of(row)
    return function(adapter, *arguments)


def _outcomes(adapter: EnvAdapter) -> Any:
    return _shim(adapter).first_episodes.outcomes()
