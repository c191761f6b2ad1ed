"""What real steps say of how goals decide rewards and endings. Needs no TensorFlow.

`step` defines the task. `compute_reward` may leave out a cost, or be in other units, and an
environment may end at its goals without saying so.
"""

from typing import NamedTuple

import numpy as np

_MOST_CONTROLS = 128
_MOST_PAIRED = 16  # Goals of up to this many elements are compared in every pair of elements.
_STANDARD_ERRORS = 6.0
_CHANCE = 1e-6


class RealSteps(NamedTuple):
    """`N` different steps, under the goals that they had. Numbers are float64."""

    reward: np.ndarray  # [N] from `step`
    computed: np.ndarray  # [N] from `compute_reward`
    discrete: np.ndarray  # [N, E] the action
    continuous: np.ndarray  # [N, C]
    before: np.ndarray  # [N, G] the goal that was achieved before the step
    achieved: np.ndarray  # [N, G]
    desired: np.ndarray  # [N, G]


def differs(reward: np.ndarray, computed: np.ndarray) -> np.ndarray:
    """By more than rounding, in whatever units."""
    return np.abs(reward - computed) > 1e-5 * np.abs(reward).max()


def reward_factor(steps: RealSteps) -> float:
    """The k in `reward = k computed + what no goal changes`, or 0 if there is no such k.

    It is 1 unless the steps clearly say otherwise. The action and the achieved goal are held fixed,
    since costs depend on them and a policy ties them to its goal.
    """
    controls = _controls(steps)
    (excess, computed), freedom = _unexplained(
        controls, steps.reward - steps.computed, steps.computed
    )
    unexplained, spread = excess @ excess, computed @ computed
    rounding = 1e-9 * (steps.reward @ steps.reward + steps.computed @ steps.computed)
    if unexplained <= rounding or freedom < 2 * controls.shape[1]:
        # Where the controls explain both, as with a goal that never moves, only the bare fit tells.
        return _exact_slope(steps.computed, steps.reward)
    factor = 1.0
    if spread > 1e-9 * (steps.computed @ steps.computed):
        slope = excess @ computed / spread
        rest = excess - slope * computed
        is_clear = slope**2 * spread * freedom > _STANDARD_ERRORS**2 * (rest @ rest)
        if is_clear and (rest @ rest < 0.1 * unexplained or not -0.5 < slope < 1.0):
            factor, excess = 1.0 + slope, rest
    if excess @ excess > rounding:
        (rest,), left = _unexplained(np.hstack([controls, _relations(steps)]), excess)
        if 2 * left > freedom and rest @ rest / left < 0.5 * (excess @ excess) / freedom:
            return 0.0  # The goal decides more of the reward than `compute_reward` knows.
    return _rounded(factor) if abs(factor) > 1e-6 * _size_ratio(steps) else 0.0


def ending_threshold(worth: np.ndarray, terminated: np.ndarray) -> float | None:
    """Episodes end where a step's `worth` to its goal is above this, which is infinite if never.

    None if they end only near the goal, but by a rule that the worth does not tell.
    """
    if terminated.all() or not terminated.any():
        return np.inf
    highest = worth[~terminated].max()
    above = np.count_nonzero(worth > highest)
    # One arrival is proof if rewards are sparse. If they are dense, the best step may be any.
    if above >= 3 or (above and np.mean(worth == highest) > 0.1):
        return float(highest)
    is_near = worth >= np.quantile(worth[terminated], 0.02, method="lower")
    if is_near.mean() > 0.5 or is_near.mean() ** terminated.sum() > _CHANCE:
        return np.inf
    return float(worth[~is_near].max()) if terminated[is_near].mean() > 0.9 else None


def _exact_slope(computed: np.ndarray, reward: np.ndarray) -> float:
    """That of the line through all the points, or 1 if there is none."""
    x, y = computed - computed.mean(), reward - reward.mean()
    if not np.ptp(computed):  # No goal has been reached yet, so the best guess is a unit.
        is_steady = not np.ptp(reward) and computed[0] and reward[0]
        return _rounded(reward[0] / computed[0]) if is_steady else 1.0
    slope = x @ y / (x @ x)
    return _rounded(slope) if np.sum(np.square(y - slope * x)) <= 1e-6 * (y @ y) else 1.0


def _size_ratio(steps: RealSteps) -> float:
    return np.abs(steps.reward).max() / (np.abs(steps.computed).max() or 1.0)


def _rounded(factor: float) -> float:
    """The last bits of a matrix product depend on the number of threads, and a run must not."""
    return float(f"{factor:.4g}")


def _controls(steps: RealSteps) -> np.ndarray:
    choices = (x[:, None] == np.unique(x)[:_MOST_CONTROLS] for x in steps.discrete.T)
    effort = np.clip(steps.continuous, -1.0, 1.0)
    columns = [np.ones((len(effort), 1)), *choices, effort, np.abs(effort), np.square(effort)]
    return np.hstack([*columns, steps.achieved])[:, :_MOST_CONTROLS]


def _relations(steps: RealSteps) -> np.ndarray:
    """Features of how the achieved and the desired goal lie to each other."""
    distances = [np.linalg.norm(x - steps.desired, axis=1) for x in (steps.before, steps.achieved)]
    columns = [np.column_stack([*distances, *np.square(distances)])]
    if steps.desired.shape[1] <= _MOST_PAIRED:
        achieved, desired = (x - x.mean(axis=0) for x in (steps.achieved, steps.desired))
        columns += [desired, (achieved[:, None] * desired[..., None]).reshape(len(desired), -1)]
    return np.hstack(columns)


def _unexplained(features: np.ndarray, *targets: np.ndarray) -> tuple[np.ndarray, int]:
    """The residuals `[targets, N]` of least squares on `[N, F]`, and their degrees of freedom."""
    lengths = np.linalg.norm(features, axis=0)
    features = features / np.where(lengths > 0, lengths, 1.0)
    wanted = np.column_stack(targets)
    weights, _, rank, _ = np.linalg.lstsq(features.T @ features, features.T @ wanted, rcond=1e-11)
    return (wanted - features @ weights).T, len(features) - int(rank)
