"""Findings in a run's score."""

from rlapp.runs.diagnosis import remedies
from rlapp.runs.diagnosis.history import History
from rlapp.runs.diagnosis.report import Finding
from rlapp.runs.diagnosis.trends import (
    Curve,
    Point,
    against_random,
    score_curve,
    since_the_start,
    training_curve,
)

_FALL = 1 / 3  # Of the climb to the peak.
_LEAST_FALL = 0.1  # Of the peak itself, for a run that began at the top.
_RISE = 0.15  # Of the whole climb, in the last fifth. A straight line has about 0.2.


def no_better_than_random(run: History) -> Finding | None:
    found = against_random(run)
    if not found or found.is_better:
        return None
    if run.is_self_play:
        evidence = (
            f"Its win rate against a random player is {found.latest:.0%}, with draws as half."
        )
    else:
        evidence = (
            f"Its latest training episodes return {found.latest:,.4g}, and those of the untrained "
            f"policy returned {found.random:,.4g}."
        )
    changes, advice = remedies.more_steps(run), "It may only need more steps:"
    if run.values("train/n_updates")[-1:] == [0]:
        advice = "It has made no update yet. Give it more steps:"
    elif rates := remedies.restored_rates(run):
        changes, advice = rates, "A learning rate is very low. Raise it:"
    return Finding(
        "no_better_than_random",
        "The policy is no better than random.",
        evidence,
        {"score": found.latest, "random": found.random},
        advice,
        remedies.train_again(run, changes),
    )


def limit_not_met(run: History) -> Finding | None:
    """Its best evaluation was outside a limit, or too near for its interval to be inside."""
    least = min(run.values("eval/excess"), default=0)
    if not least:
        return None
    return Finding(
        "limit_not_met",
        "No evaluation has clearly kept the limits.",
        f"At best, an interval reached {least:.0%} past {' or '.join(run.config.constraints)}.",
        {"excess": least},
        "See whether any rule can keep them, with `rlapp eval --policy`. If so, train for longer:",
        remedies.train_again(run, remedies.more_steps(run)),
    )


def below_baseline(run: History) -> Finding | None:
    """Even at its best, and on the same episodes. A rule that breaks a limit is no match."""
    sign = -1 if run.config.eval.minimize else 1
    rows = [row for row in run.rows if {"eval/metric", "baseline/metric"} <= row.keys()]
    if not rows:
        return None
    best = max(rows, key=lambda row: (-row.get("eval/excess", 0), sign * row["eval/metric"]))
    own, theirs = best["eval/metric"], rows[-1]["baseline/metric"]
    if sign * own >= sign * theirs or rows[-1].get("baseline/excess", 0) > best.get(
        "eval/excess", 0
    ):
        return None
    return Finding(
        "below_baseline",
        f"The policy is worse than {run.config.baseline}.",
        f"Its best {run.config.eval.metric} is {own:,.4g}, and the baseline has {theirs:,.4g}.",
        {"score": own, "baseline": theirs},
        "Start from the rule's own episodes with --demonstrations, or train for longer:",
        remedies.train_again(run, remedies.more_steps(run)),
    )


def score_fell(run: History) -> Finding | None:
    curve, found = score_curve(run), _fall(run, training_curve(run, parts=10))
    if len(curve.points) >= 2:  # A few noisy episodes are enough, if training's many agree.
        found = _fall(run, curve, errors=1 if found else 3)
    return found or _fall(run, since_the_start(run))


def _fall(run: History, curve: Curve, errors: float = 3) -> Finding | None:
    # While a run goes on, one bad evaluation may be a passing dip.
    held = 1 if run.status else 2
    if len(curve.points) <= held:
        return None
    peak, last = curve.best(curve.points[:-held]), curve.best(curve.points[-held:])
    least = max(_FALL * curve.climb(peak), _LEAST_FALL * abs(peak.value))
    if curve.gain(last, peak) <= least or not curve.clear_gain(last, peak, errors):
        return None
    last = curve.points[-1]
    changes = remedies.lower_rates(run)
    if run.config.optimizer.schedule == "constant":
        changes["optimizer.schedule"] = "linear"
    return Finding(
        "score_fell",
        "The score fell after its peak.",
        _from_to(curve, peak, last),
        {"peak": peak.value, "peak_step": peak.step, "last": last.value},
        "For a steadier run, lower the learning rate:",
        remedies.train_again(run, changes),
    )


def still_rising(run: History) -> Finding | None:
    if run.status not in ("completed", "time_limit"):
        return None
    scores, training = score_curve(run), training_curve(run, parts=5)
    # Training returns also rise as exploration ends, so the evaluations must agree.
    stretches = [(x, ends) for x in (scores, training) if (ends := _last_fifth(run, x))]
    if not stretches or _has_reached_its_top(run):
        return None
    if not all(x.gain(*ends) > _RISE * x.climb(ends[1]) for x, ends in stretches):
        return None
    if not any(x.clear_gain(*ends, errors=2) for x, ends in stretches):
        return None
    curve, (before, last) = stretches[0]
    return Finding(
        "still_rising",
        "The score was still improving at the end.",
        _from_to(curve, before, last),
        {"earlier": before.value, "earlier_step": before.step, "last": last.value},
        "Train it further:",
        remedies.train_further(run, 2 * max(run.steps, run.config.steps)),
    )


def _last_fifth(run: History, curve: Curve) -> tuple[Point, Point] | None:
    """The best point before the last fifth, or a little into it, and the last point."""
    earlier = [point for point in curve.points if point.step <= 0.85 * run.steps]
    if not earlier or curve.points[-1].step < run.steps:
        return None
    return curve.best(earlier), curve.points[-1]


def _has_reached_its_top(run: History) -> bool:
    """As when every episode succeeds, or every one earns the same by lasting to its time limit."""
    last = run.rows[-1]
    if 1 in (last.get("eval/success_rate"), last.get("eval/win_rate")):
        return run.config.eval.metric in ("success_rate", "win_rate")
    pays_to_last = last.get("rollout/reward_min", 1) == last.get("rollout/reward_max", 1) > 0
    is_steady = run.config.eval.episodes > 1 and last.get("eval/std_reward") == 0
    return pays_to_last and is_steady


def _from_to(curve: Curve, first: Point, second: Point) -> str:
    return (
        f"The {curve.name} was {first.value:,.4g} at step {first.step:,}, "
        f"and {second.value:,.4g} at step {second.step:,}."
    )
