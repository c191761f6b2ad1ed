"""How a run's score has moved, beside its noise and beside random play."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from rlapp.configs.schema import EARLIER
from rlapp.core.metrics.rollout_tags import Returns
from rlapp.runs.diagnosis.history import RETURN, History
from rlapp.runs.evaluation.report import AGAINST

_EVAL_RETURN = "eval/mean_reward"
_SPREAD = "eval/std_reward"
_METRIC = "eval/metric"
_SAMPLES = "eval/stochastic"
_LEAST_GAMES = 20


class Point(NamedTuple):
    step: int
    value: float
    error: float  # The standard error.


class Curve(NamedTuple):
    name: str
    points: list[Point]
    sign: int = 1  # -1 if lower is better.
    start: float | None = None  # The score of random play, if it is known.

    def gain(self, before: Point, after: Point) -> float:
        return self.sign * (after.value - before.value)

    def clear_gain(self, before: Point, after: Point, errors: float) -> bool:
        rounding = 1e-6 * abs(before.value)
        return self.gain(before, after) > errors * math.hypot(before.error, after.error) + rounding

    def best(self, points: Sequence[Point]) -> Point:
        return max(points, key=lambda point: self.sign * point.value)

    def climb(self, top: Point) -> float:
        """How far `top` is above the worst score."""
        values = [point.value for point in self.points] + [self.start] * (self.start is not None)
        return max(self.sign * (top.value - value) for value in values if value is not None)


class Comparison(NamedTuple):
    """The run's latest play, beside random play."""

    latest: float
    random: float
    is_better: bool


def score_curve(run: History) -> Curve:
    """The evaluations, by `eval.metric`, or in self-play by the results against fixed opponents."""
    settings, pruning = run.config.eval, run.config.pruning
    # A sparser network is expected to lose something.
    since = pruning.end * run.config.steps if pruning.sparsity else 0
    rows = [row for row in run.rows if _EVAL_RETURN in row and row["step"] >= since]
    # Greedy play and sampling are two policies, and only the one that is kept counts.
    rows = [row for row in rows if row.get(_SAMPLES, 0) == rows[-1].get(_SAMPLES, 0)]
    count, sign = max(settings.episodes, 1), -1 if settings.minimize else 1
    tag = f"eval/{settings.metric}"
    if run.is_self_play and not settings.metric.startswith("info"):
        # `eval/score` adds up its margins, and so its luck.
        rates = [(row["step"], fmean(found)) for row in rows if (found := _win_rates(row))]
        return Curve("win rate against fixed opponents", [_rate(*x, count) for x in rates])
    is_logged = settings.metric != "mean_return" and all(_METRIC in row for row in rows)
    if settings.metric.endswith("_return") and is_logged:
        # The median of a normal sample varies about this much more than its mean. The least of a
        # few varies by over half of their spread.
        scale = 1.25 / math.sqrt(count) if settings.metric == "median_return" else 0.6
        points = [Point(int(x["step"]), x[_METRIC], scale * x.get(_SPREAD, 0.0)) for x in rows]
        return Curve(settings.metric.replace("_", " "), points, sign)
    if settings.metric.endswith("_return"):  # Of these, a release logged only the mean.
        start = _random_returns(run)
        is_comparable = start and sign > 0 and run.config.eval.is_training_task
        points = [_evaluation(row, count) for row in rows]
        return Curve(
            "evaluation return", points, sign, start.mean if start and is_comparable else None
        )
    scores = [(int(row["step"]), row[tag]) for row in rows if tag in row]
    if settings.metric.endswith("_rate"):
        return Curve(tag, [_rate(*score, count) for score in scores], sign)
    # No spread is logged, so the noise is told by how far neighbours lie apart.
    jumps = [abs(b[1] - a[1]) for a, b in itertools.pairwise(scores)]
    error = median(jumps) / 2 if jumps else 0.0
    return Curve(tag, [Point(step, value, error) for step, value in scores], sign)


def training_curve(run: History, parts: int) -> Curve:
    """The training return in equal parts of the run. Empty in self-play and a curriculum."""
    points = []
    for index in range(0 if run.is_self_play or run.task_changed else parts):
        if (found := run.returns(index / parts, (index + 1) / parts)).episodes >= 2:
            step = run.steps * (index + 1) // parts
            points.append(Point(step, found.mean, found.std / math.sqrt(found.episodes - 1)))
    start = _random_returns(run)
    return Curve("training return", points, start=start.mean if start else None)


def since_the_start(run: History) -> Curve:
    """The first training episodes and the last: a head start may be lost before any evaluation."""
    first, latest = Returns.logged(run.rows, "untrained"), training_curve(run, parts=10).points[-2:]
    if run.starts_at_random or first.episodes < 2:
        return Curve("training return", [])
    if run.config.eval.is_training_task and latest:
        # Exploring lowers the training return, and leaves the greedy policy as good as it was.
        halfway = (first.mean + latest[-1].value) / 2
        if any(x > halfway for x in run.values(_EVAL_RETURN)[-1:]):
            return Curve("training return", [])
    start = Point(0, first.mean, first.std / math.sqrt(first.episodes - 1))
    return Curve("training return", [start, *latest])


def against_random(run: History) -> Comparison | None:
    """None if the run holds no measure of random play."""
    if run.is_self_play:
        return _games_against_random(run)
    start, latest = _random_returns(run), _latest_returns(run)
    if not start or not latest.episodes:
        return None
    # A few episodes say little of their own spread.
    spread = start.std if start.episodes >= 4 else Returns.pooled([start, latest]).std / 2
    random = Point(0, start.mean, spread / math.sqrt(start.episodes))
    now = Point(run.steps, latest.mean, latest.std / math.sqrt(latest.episodes))
    curve = Curve("", [])
    is_better = curve.clear_gain(random, now, errors=2)
    if run.config.eval.is_training_task:  # Exploring may hide what the greedy policy can do.
        count = max(run.config.eval.episodes, 1)
        for row in [row for row in run.rows if _EVAL_RETURN in row][-3:]:
            # Greedy play is no worse for being steady, so its luck is taken as random play's.
            point = _evaluation(row, count)
            point = point._replace(error=max(point.error, spread / math.sqrt(count)))
            is_better |= curve.clear_gain(random, point, errors=3)
    return Comparison(latest.mean, start.mean, is_better)


def _games_against_random(run: History) -> Comparison | None:
    rates = run.values(f"{AGAINST}random")
    if not rates and run.config.eval.opponent == "random":
        rates = run.values("eval/win_rate")
    games = len(rates[-3:]) * run.config.eval.episodes
    if games < _LEAST_GAMES:
        return None
    rate = fmean(rates[-3:])
    is_ahead = rate > 0.5 + 1 / math.sqrt(games)
    has_just_won = rates[-1] > 0.5 + 1.25 / math.sqrt(run.config.eval.episodes)
    return Comparison(rate, 0.5, is_ahead or has_just_won)


def _random_returns(run: History) -> Returns | None:
    """Those of the untrained policy. Without their tags, the first row serves if it is early."""
    if not run.starts_at_random or run.task_changed:
        return None
    if not run.lacks_rollout_tags:
        found = Returns.logged(run.rows, "untrained")
        return found if found.episodes else None
    early = [row for row in run.part(0, 0.05) if RETURN in row]
    return _old_returns(run, early[0]) if early else None


def _latest_returns(run: History) -> Returns:
    if (found := run.returns(0.8)).episodes:
        return found
    rows = [row for row in run.rows if RETURN in row]
    return _old_returns(run, rows[-1]) if rows else Returns()


def _old_returns(run: History, row: dict[str, float]) -> Returns:
    """The mean of the last 100 episodes, with the spread of the evaluations."""
    episodes = min(100, max(1, row["step"] // max(row.get("rollout/ep_len_mean", 1), 1)))
    return Returns(episodes, row[RETURN], min(run.values(_SPREAD), default=0.0))


def _evaluation(row: dict[str, float], count: int) -> Point:
    error = row.get(_SPREAD, 0.0) / math.sqrt(count)
    return Point(int(row["step"]), row[_EVAL_RETURN], error)


def _win_rates(row: dict[str, float]) -> list[float]:
    fixed = [x for tag, x in row.items() if tag.startswith(AGAINST) and tag != AGAINST + EARLIER]
    return fixed or [x for tag, x in row.items() if tag == "eval/win_rate"]


def _rate(step: float, rate: float, count: int) -> Point:
    """Agresti and Coull's error, which is not 0 at a rate of 0 or 1."""
    middle = (rate * count + 2) / (count + 4)
    return Point(int(step), rate, math.sqrt(abs(middle * (1 - middle)) / (count + 4)))
