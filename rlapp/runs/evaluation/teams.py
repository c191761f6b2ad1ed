"""What the results of a team's episodes say."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from rlapp.envs.checks.rivals import sum_is_constant
from rlapp.runs.evaluation.episodes import Result


def are_rivals(results: Sequence[Result]) -> bool | None:
    """None if these do not show it."""
    return sum_is_constant(np.array([list((x.agent_returns or {}).values()) for x in results]))


def agent_returns(results: Sequence[Result]) -> dict[str, float] | None:
    returns = defaultdict(list)
    for result in results:
        for agent, total in (result.agent_returns or {}).items():
            returns[agent].append(total)
    return {agent: fmean(totals) for agent, totals in returns.items()} or None


def success_rate(results: Sequence[Result]) -> float | None:
    """Of episodes, or in a team of agents. None if success was never mentioned.

    Many environments mention it only when it happens, so silence is a failure. But in a team that
    reports failures too, or from an agent that never speaks, it means that others speak for it.
    """
    rows = [x.agent_successes or [x.success] for x in results]
    if len(set(map(len, rows))) > 1:  # Sides of different sizes.
        rows = [[x] for row in rows for x in row]
    said = np.array(rows)  # [N, agents]
    is_silent = np.isnan(said)
    if is_silent.all():
        return None
    counts = ~is_silent | (is_silent.all(axis=1, keepdims=True) if (said == 0).any() else True)
    return float(np.nan_to_num(said)[counts & ~is_silent.all(axis=0)].mean())
