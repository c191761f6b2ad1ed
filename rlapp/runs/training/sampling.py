"""Finds out whether a policy does clearly better by sampling its actions than greedily.

Where states look alike, a greedy policy can walk in a circle that a sampling one gets out of.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rlapp.configs.schema import EvalSettings
from rlapp.core.metrics.rollout_tags import Returns
from rlapp.runs.evaluation.report import FEWEST_WITHOUT_SPREAD, EvalReport
from rlapp.runs.evaluation.statistics import confidence_interval

_ROUNDS = 8

Gain = Callable[[EvalReport, EvalReport], float]  # Of the second report over the first.
Play = Callable[[int, int, bool], EvalReport]  # From a round, its episodes, and whether to sample.


def training_did_better(greedy: EvalReport, metrics: dict[str, float]) -> bool:
    """Training samples, so its returns tell at no cost whether a trial could be worth it."""
    lately = metrics.get("rollout/ep_rew_mean", math.nan)  # It lags behind a policy that improves.
    since_last_row = Returns.logged([metrics], "terminated", "truncated")
    latest = since_last_row.mean if since_last_row.episodes else math.nan
    return bool(np.fmax(lately, latest) > greedy.mean + greedy.std / math.sqrt(greedy.episodes))


def is_clearly_better(
    greedy: EvalReport, sampled: EvalReport, settings: EvalSettings, gain: Gain, play: Play
) -> bool:
    """Unless the two reports leave no doubt, both ways play rounds of new episodes."""
    if gain(greedy, sampled) <= 0:
        return False
    paired = greedy.seeds == sampled.seeds and settings.is_mean_return
    if paired and _is_clear(np.subtract(sampled.returns, greedy.returns).tolist()):
        return True
    gains, episodes = [], math.ceil(settings.episodes / 2)
    for number in range(_ROUNDS):
        gains.append(gain(play(number, episodes, False), play(number, episodes, True)))
        if sum(gains) < 0 or (number == 2 and not any(gains)):
            return False
    return _is_clear(gains)


def _is_clear(gains: Sequence[float]) -> bool:
    """By twice the 95% margin, since a run asks at each of its evaluations."""
    low, high = confidence_interval(gains)
    return len(gains) >= FEWEST_WITHOUT_SPREAD and float(np.mean(gains)) > high - low
