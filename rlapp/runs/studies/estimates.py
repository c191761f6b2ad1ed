"""Summaries of a few noisy runs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 5_000


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """The mean over the last axis, without the lowest and the highest quarter (rounded down)."""
    ordered = np.sort(np.asarray(scores, float), axis=-1)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap_interval(scores: ArrayLike) -> tuple[float, float]:
    """The 95% percentile interval of the interquartile mean, resampling the runs.

    The same scores, in any order, always give the same interval.
    """
    ordered = np.sort(np.asarray(scores, float))  # [runs]
    picks = np.random.default_rng(0).integers(len(ordered), size=(_RESAMPLES, len(ordered)))
    low, high = np.percentile(interquartile_mean(ordered[picks]), [2.5, 97.5])
    return float(low), float(high)


def final_estimate(
    scores: Sequence[float | None], minimize: bool = False
) -> tuple[float | None, tuple[float, float] | None]:
    """What a sweep's table and its figure both show. One score has no interval.

    None is a run that failed, which is worse than any score. A figure that depends on one is None.
    """
    worst = math.inf if minimize else -math.inf
    ranked = [worst if score is None else score for score in scores]
    iqm = float(interquartile_mean(ranked)) if ranked else worst
    if not math.isfinite(iqm):
        return None, None
    with np.errstate(invalid="ignore"):  # A percentile between two infinite means.
        interval = bootstrap_interval(ranked)
    return iqm, interval if len(ranked) > 1 and np.isfinite(interval).all() else None


def rank(excess: float | None, score: float | None, minimize: bool) -> tuple[bool, float, float]:
    """Lowest for the best: of those that keep the constraints, or else the nearest to that."""
    return score is None, excess or 0.0, (score or 0.0) * (1 if minimize else -1)


def show_figure(value: float | None) -> str:
    """Four significant digits, or all the whole ones."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def median_to_target(costs: Sequence[float | None]) -> float | None:
    """The median cost of reaching a target, where None is a run that never did.

    Such runs count as slower than all others, so the median exists only if most runs arrived.
    """
    if not costs:
        return None
    median = float(np.median([math.inf if cost is None else cost for cost in costs]))
    return median if math.isfinite(median) else None
