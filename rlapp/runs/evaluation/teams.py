"""Tells a team of partners from one of rivals, whose mean return says nothing of their skill."""

from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from rlapp.envs.vector.eval_envs import EvalEnvs
from rlapp.runs.evaluation.baselines import RandomPlayer
from rlapp.runs.evaluation.episodes import Result, episode_seed
from rlapp.runs.evaluation.match import EpisodeError, Match
from rlapp.spaces.description import EnvDescription

_EPISODES, _MOST_STEPS = 10, 200


def survey(envs: EvalEnvs, description: EnvDescription) -> bool | None:
    """`are_rivals`, from random play."""
    player, results = RandomPlayer(), list[Result]()
    match = Match(envs, description, [player], _MOST_STEPS)
    with closing(envs), suppress(EpisodeError):
        for number in range(_EPISODES):
            results += match.play([(number, episode_seed(2**31, number, 1))])
            if are_rivals(results) is False:
                break
    return are_rivals(results)


def are_rivals(results: Sequence[Result]) -> bool | None:
    """Whether the agents' returns vary, and their sum does not. None if these do not show it."""
    if not results:
        return None
    returns = np.array([list((x.agent_returns or {}).values()) for x in results])  # [N, agents]
    sums, rounding = returns.sum(axis=1), 1e-5 * np.abs(returns).max()
    if np.ptp(sums) > rounding:
        return False
    return True if len(results) >= _EPISODES and np.ptp(returns, axis=0).max() > rounding else None


def success_rate(results: Sequence[Result]) -> float | None:
    """Of episodes, or in a team of agents. None if success was never mentioned.

    Many environments mention it only when it happens, so silence is a failure. But in a team that
    reports failures too, or from an agent that never speaks, it means that others speak for it.
    """
    said = np.array([x.agent_successes or [x.success] for x in results])  # [N, agents]
    is_silent = np.isnan(said)
    if is_silent.all():
        return None
    counts = ~is_silent | (is_silent.all(axis=1, keepdims=True) if (said == 0).any() else True)
    return float(np.nan_to_num(said)[counts & ~is_silent.all(axis=0)].mean())
