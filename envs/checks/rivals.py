"""Tells from random play whether the agents of a game are partners or rivals."""

import contextlib
import itertools
import time
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.random_play import random_play
from rlapp.errors import EnvError
from rlapp.spaces.description import NEUTRAL

_FEWEST_GAMES, _MOST_GAMES, _MOST_MOVES, _MOST_SECONDS = 10, 60, 6000, 10.0
_PAID_ALIKE = 30  # Steps after which the agents are taken for partners.
_FEWEST_SHARED = 5  # Rewards, after which two who are always paid alike are on one side.
_OPPOSED, _FEWEST_CLASHES = -0.3, 3


class Verdict(NamedTuple):
    has_rivals: bool | None  # None if nothing that was paid shows it.
    is_duel: bool  # Two like players take turns, until a zero-sum game ends for both.
    sides: tuple[int, ...] = ()  # See `TeamDescription.sides`.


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
    opposed = _pull_apart(rewards, games) | _win_alone(games)
    if is_zero_sum or opposed.any():
        are_two = team.takes_turns and team.part_of == [0, 0] and not has_leavers
        takes_choices = isinstance(team.description.action_space, spaces.Discrete)
        roles = [[str(x) in role.agents for x in team.agents] for role in team.roles]
        sides = _sides(np.array(roles), rewards, opposed)
        return Verdict(True, is_zero_sum and are_two and takes_choices, sides)
    return Verdict(False if alike else None, False)


def sum_is_constant(returns: np.ndarray) -> bool | None:
    """Whether `[games, agents]` returns vary, and their sum does not. None if they do not show."""
    if not len(returns):
        return None
    rounding = 1e-5 * np.abs(returns).max()
    if np.ptp(returns.sum(axis=1)) > rounding:
        return False
    return (len(returns) >= _FEWEST_GAMES and np.ptp(returns, axis=0).max() > rounding) or None


def _sides(roles: np.ndarray, rewards: np.ndarray, opposed: np.ndarray) -> tuple[int, ...]:
    """From `[roles, agents]` flags. A role plays together, unless it is divided or the only one."""
    is_paid = (roles & rewards.any(axis=0)).any(axis=1)
    playing = roles[is_paid] if roles[is_paid].sum() > 1 else roles
    sides = np.full(roles.shape[1], NEUTRAL)
    for role in playing:
        members = np.flatnonzero(role)
        is_divided = len(playing) == 1 or opposed[np.ix_(members, members)].any()
        sides[members] = members if is_divided else members[0]
    for a, b in itertools.combinations(np.flatnonzero(sides != NEUTRAL), 2):
        often = np.count_nonzero(rewards[:, a]) >= _FEWEST_SHARED
        if often and (rewards[:, a] == rewards[:, b]).all():
            sides[sides == sides[b]] = sides[a]
    numbered = sorted(set(sides) - {NEUTRAL})
    return tuple(NEUTRAL if x == NEUTRAL else numbered.index(x) for x in sides) * (
        len(numbered) > 1
    )


def _win_alone(returns: np.ndarray) -> np.ndarray:
    """`[agents, agents]`: the pairs of winners, if many games had one and none had two."""
    has_won = (returns > 0).any(axis=0)
    is_so = (returns > 0).sum() >= _FEWEST_GAMES and (returns > 0).sum(axis=1).max() == 1
    return is_so & np.outer(has_won, has_won) & (np.eye(returns.shape[1]) == 0)


def _pull_apart(rewards: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """`[agents, agents]`: whether one's gain is the other's loss, in steps or over whole games."""
    clashes = (rewards > 0).T.astype(float) @ (rewards < 0)
    in_steps = (_cosines(rewards) < _OPPOSED) & (_correlations(rewards) < _OPPOSED)
    # Fisher's z, far enough out that chance does not get there among many pairs.
    z = np.arctanh(0.999 * _correlations(returns)) * np.sqrt(max(len(returns) - 3, 0))
    return (in_steps & (clashes + clashes.T >= _FEWEST_CLASHES)) | (z < -4.5)


def _correlations(columns: np.ndarray) -> np.ndarray:
    return _cosines(columns - columns.sum(axis=0) / max(len(columns), 1))


def _cosines(columns: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(columns, axis=0) + 1e-9 * np.abs(columns).max(initial=0) + 1e-30
    return (columns / lengths).T @ (columns / lengths)
