"""Intervals over episodes. SciPy has Student's t, but importing it would slow a quick command."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from rlapp.core.metrics.info_numbers import InfoTotals


def confidence_interval(values: Sequence[float]) -> list[float]:
    """`mean +- t s / sqrt(n)`, at 95%. One value has no spread, so both ends are that value."""
    mean, count = float(np.mean(values)), len(values)
    if count == 1:
        return [mean, mean]
    margin = _student_t(count - 1) * float(np.std(values, ddof=1)) / math.sqrt(count)
    return [mean - margin, mean + margin]


def values_by_episode(episodes: Sequence[InfoTotals]) -> dict[str, list[float | None]]:
    """By tag, a value for each episode, or None. Their mean is that of the report.

    `info/KEY` is a mean over steps, so an episode's share of it goes by its length.
    """
    found: dict[str, list[float | None]] = {}
    for key in sorted({key for episode in episodes for key in episode.sums}):
        total, steps, _, last, ends = np.transpose([x.sums.get(key, [0.0] * 5) for x in episodes])
        mean = total.sum() / steps.sum()
        found[f"info/{key}"] = (mean + (total - mean * steps) / steps.mean()).tolist()
        found[f"info_sum/{key}"] = total.tolist()
        found[f"info_last/{key}"] = [
            x if n else None for x, n in zip(last.tolist(), ends, strict=True)
        ]
    return found


@functools.cache
def _student_t(freedom: int) -> float:
    """The 97.5% quantile. With `t = sqrt(v) tan(a)`, the density of `a` is `c cos(a)^(v-1)`."""
    angles, width = np.linspace(0, math.atan(13 / math.sqrt(freedom)), 20_001, retstep=True)
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    density = scale * np.cos(angles) ** (freedom - 1)
    mass = np.cumsum(density[1:] + density[:-1]) * width / 2
    return math.sqrt(freedom) * math.tan(np.interp(0.475, mass, angles[1:]))


def number(value: float) -> str:
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"


def with_interval(mean: float, interval: list[float], count: int = 2) -> str:
    """Of `count` values. One alone has no interval."""
    low, high = map(number, interval)
    return number(mean) + f" (95% interval {low} to {high})" * (count > 1)
