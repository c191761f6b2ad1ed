"""Tells from random play whether the agents of a game are partners or rivals."""

import contextlib
import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.random_play import random_play
from rlapp.errors import EnvError

_FEWEST_GAMES, _MOST_GAMES, _MOST_MOVES, _MOST_SECONDS = 10, 60, 6000, 10.0
_PAID_ALIKE = 30  # Steps after which the agents are taken for partners.
_OPPOSED, _FEWEST_CLASHES = -0.3, 3


class Verdict(NamedTuple):
    has_rivals: bool | None  # None if nothing that was paid shows it.
    is_duel: bool  # Two like players take turns, until a zero-sum game ends for both.


def survey(adapter: EnvAdapter, seed: int) -> Verdict:
    team: Any = adapter.env.unwrapped.batch  # type: ignore[attr-defined]
    paid, returns, total, steps = [], list[np.ndarray](), np.zeros(team.rows), 0
    alike, has_leavers, deadline = 0, False, time.monotonic() + _MOST_SECONDS
    with contextlib.suppress(EnvError):  # Training will meet that fault, and save the run.
        for step in itertools.islice(random_play(adapter, seed, patient=True), _MOST_MOVES):
            if team.steps > steps:
                paid.append(team.paid.copy())
                total = total + team.paid
                alike += team.paid.all() and not np.ptp(team.paid)
                has_leavers |= not step.ended and team.has_leavers
            steps = 0 if step.ended else team.steps
            if step.ended:
                returns, total = [*returns, total], np.zeros(team.rows)
                if len(returns) >= _MOST_GAMES or sum_is_constant(np.array(returns)):
                    break
            if time.monotonic() > deadline or alike == len(paid) >= _PAID_ALIKE:
                break
    rewards, games = (np.reshape(x, (-1, team.rows)) for x in (paid, returns))
    rounding = 1e-5 * np.abs(rewards).max(initial=0)
    cancel = rounding and np.abs(rewards.sum(axis=1)).max() <= rounding
    is_zero_sum = bool(cancel or sum_is_constant(games))
    if is_zero_sum or _pull_apart(rewards, games):
        are_two = team.takes_turns and team.part_of == [0, 0] and not has_leavers
        return Verdict(True, is_zero_sum and are_two)
    return Verdict(False if alike or sum_is_constant(games) is False else None, False)


def sum_is_constant(returns: np.ndarray) -> bool | None:
    """Whether `[games, agents]` returns vary, and their sum does not. None if they do not show."""
    if not len(returns):
        return None
    rounding = 1e-5 * np.abs(returns).max()
    if np.ptp(returns.sum(axis=1)) > rounding:
        return False
    return (len(returns) >= _FEWEST_GAMES and np.ptp(returns, axis=0).max() > rounding) or None


def _pull_apart(rewards: np.ndarray, returns: np.ndarray) -> bool:
    """Whether one agent's gain is another's loss, in single steps or over whole games."""
    clashes = (rewards > 0).T.astype(float) @ (rewards < 0)
    in_steps = (_cosines(rewards) < _OPPOSED) & (_correlations(rewards) < _OPPOSED)
    # Fisher's z, far enough out that chance does not get there among many pairs.
    z = np.arctanh(0.999 * _correlations(returns)) * np.sqrt(max(len(returns) - 3, 0))
    return bool((in_steps & (clashes + clashes.T >= _FEWEST_CLASHES)).any() or (z < -4.5).any())


def _correlations(columns: np.ndarray) -> np.ndarray:
    return _cosines(columns - columns.sum(axis=0) / max(len(columns), 1))


def _cosines(columns: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(columns, axis=0) + 1e-9 * np.abs(columns).max(initial=0) + 1e-30
    return (columns / lengths).T @ (columns / lengths)
