"""Findings in a run's updates, and in the policy that they have made."""

import math
from statistics import fmean, median

from rlapp.core.metrics.rollout_tags import AT_BOUNDS
from rlapp.runs.diagnosis import remedies
from rlapp.runs.diagnosis.history import History
from rlapp.runs.diagnosis.report import Finding

_LARGE_KL = 0.1
_RUINOUS_KL = 1.0  # For each element of an action.
_ENTROPY_LEFT = 0.05  # Of a uniform choice's.
_NARROW_ENTROPY = -2.5  # For each continuous element: a normal with a deviation of 0.02.
_AT_BOUNDS = 0.8
_EXPLAINED = 0.1


def diverged(run: History) -> Finding | None:
    if run.status != "diverged":
        return None
    changes = remedies.lower_rates(run)
    if not run.config.optimizer.max_grad_norm:
        changes["optimizer.max_grad_norm"] = 10.0
    return Finding(
        "diverged",
        "Training diverged.",
        f"By step {run.steps:,}, weights or gradients were NaN or infinite.",
        {"step": run.steps},
        "Train again with a lower learning rate, and roll back if it happens again:",
        remedies.train_again(run, changes | {"recovery.rollbacks": 3}),
    )


def updates_too_large(run: History, is_failing: bool = True) -> Finding | None:
    """Unless the run `is_failing`, only those that each replace the policy."""
    # A collapsed policy no longer moves, so the worst stretch counts, and not the last.
    kls = run.values("train/approx_kl")
    kl = max((median(kls[i : i + 5]) for i in range(max(len(kls) - 4, bool(kls)))), default=0.0)
    rate = max(remedies.learning_rates(run).values(), default=0.0)
    highest = remedies.sensible_rates(run).high
    elements = (
        len(run.description.choices) + run.description.continuous_size if run.description else 1
    )
    if kl > (_LARGE_KL if is_failing else _RUINOUS_KL * elements):
        evidence = f"At worst, updates moved the policy by a KL of {kl:.3g}. Below 0.05 is usual."
        numbers = {"approx_kl": kl}
    elif is_failing and rate > 2 * highest and run.config.optimizer.name != "sgd":
        # The other optimizers move each weight by about the rate, whatever the gradient's size.
        evidence = f"The learning rate is {rate:g}, and tuning would try at most {highest:g}."
        numbers = {"learning_rate": rate}
    else:
        return None
    changes = remedies.lower_rates(run)
    if run.own("target_kl") == 0:
        changes[run.key("target_kl")] = 0.03
    return Finding(
        "updates_too_large",
        "The updates are too large.",
        evidence,
        numbers,
        "Take smaller steps:",
        remedies.train_again(run, changes),
    )


def entropy_collapsed(run: History) -> Finding | None:
    if not (description := run.description):
        return None
    uniform = sum(math.log(count) for count in description.choices.tolist())
    least = _ENTROPY_LEFT * uniform + _NARROW_ENTROPY * description.continuous_size
    late = [-x for x in run.values("train/entropy_loss", 0.8)] or run.values("train/entropy", 0.8)
    if not late:  # A search chooses among edges, whatever they stand for.
        late = run.values("search/policy_entropy", 0.8)
        least = _ENTROPY_LEFT * (uniform if description.is_one_choice else math.log(2))
    if not late or (entropy := median(late) + 0.0) >= least:
        return None
    # Where large updates have done it, no bonus would hold against them.
    changes = remedies.more_exploration(run)
    if not changes or (updates_too_large(run) and "network.log_std" not in changes):
        changes |= remedies.lower_rates(run)
    return Finding(
        "entropy_collapsed",
        "The policy's entropy has collapsed, so it no longer explores.",
        f"It is {entropy:.3g} nats, and below {least:.3g} it hardly tries another action.",
        {"entropy": entropy, "limit": least},
        "Keep it exploring:",
        remedies.train_again(run, changes),
    )


def actions_at_bounds(run: History) -> Finding | None:
    shares = run.values(AT_BOUNDS, 0.8)
    if not shares or (share := fmean(shares)) < _AT_BOUNDS:
        return None
    advice = "Check that the action space's bounds are right, and take smaller steps:"
    changes = remedies.lower_rates(run)
    if run.config.network.log_std > 0.5 and (spread := remedies.usual_spread(run)):
        advice, changes = "Its noise is wider than the bounds. Narrow it:", spread
    return Finding(
        "actions_at_bounds",
        "The actions are stuck at their bounds.",
        f"In the last fifth of the run, {share:.0%} of continuous actions were at a bound.",
        {"share": share},
        advice,
        remedies.train_again(run, changes),
    )


def values_explain_nothing(run: History) -> Finding | None:
    late = run.values("train/explained_variance", 0.5)
    if len(late) < 3 or (explained := median(late)) >= _EXPLAINED:
        return None
    return Finding(
        "values_explain_nothing",
        "The value estimates explain nothing.",
        f"Their explained variance is {explained:z.2f}, where 1 is perfect and a constant gets 0.",
        {"explained_variance": explained},
        "Check that the observation holds what the reward depends on, and help the critic:",
        remedies.train_again(run, remedies.better_values(run)),
    )
