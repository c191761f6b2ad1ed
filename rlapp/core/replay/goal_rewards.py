"""Asks a Gymnasium environment what other goals would have paid. Needs no TensorFlow."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlapp.core.replay.goal_evidence import RealSteps, differs, ending_threshold, reward_factor
from rlapp.spaces.description import GOAL_KEYS, Layout

_LEAST_CHECKED = 512  # Steps of a round on which `compute_reward` is held against `step`.
Goals = Sequence[np.ndarray]  # `[N, ...]` for each leaf of a goal.


class Replayed(NamedTuple):
    """`N` sampled steps, as they happened. Each field is `[N]`, or an action's `[N, elements]`."""

    slot: Any
    chosen: Any  # Whether it is to get a new goal.
    reward: Any
    terminated: Any
    discrete: Any
    continuous: Any


def relabel(env: gym.Env, *arrays: np.ndarray, clips_rewards: bool) -> list[np.ndarray]:
    """Which steps take their new goal, with their rewards and terminations under it, each `[N]`.

    `arrays` are the fields of `Replayed`, and then the leaves of five goals: the achieved and the
    desired one before the step, those after it, and the new one.

    A new reward is the step's own plus the change in `compute_reward`, so costs that no goal
    changes are kept. No step takes a new goal if the real ones show that this would be untrue.
    """
    steps, leaves = Replayed(*arrays[: len(Replayed._fields)]), arrays[len(Replayed._fields) :]
    size = len(leaves) // 5
    before, wanted, achieved, desired, new = (leaves[i * size :][:size] for i in range(5))
    own, other = _rewards(env, steps, achieved, desired, new, clips_rewards)
    is_true, factor = np.ones_like(steps.chosen), 1.0
    if (is_off := differs(steps.reward, own)).any():
        # A goal that has just been replaced may not be the one that was paid for.
        is_true = ~is_off | (_flat(wanted) == _flat(desired)).all(axis=1)
    real = np.flatnonzero(is_true)
    if (is_off & is_true).any() or steps.terminated.any():
        real = real[np.unique(steps.slot[real], return_index=True)[1]]
    if (is_off & is_true).any():
        columns = (steps.reward, own, *steps[-2:], *map(_flat, (before, achieved, desired)))
        factor = reward_factor(RealSteps(*(x[real].astype(np.float64) for x in columns)))
    reward = (steps.reward - factor * own.astype(np.float64)) + factor * other.astype(np.float64)
    reward = np.clip(reward, -1, 1) if clips_rewards else reward

    arrivals = _arrivals(env, steps, real, (achieved, desired, new), own, other)
    taken, terminated = np.zeros_like(steps.chosen), steps.terminated
    if factor and arrivals:
        arrived, would_arrive = arrivals
        terminated = would_arrive | (terminated & ~arrived)  # A crash ends it whatever the goal.
        # If no goal changes any outcome, new goals only hide whatever else the real ones decide.
        says_something = ((own != other) | (arrived != would_arrive))[steps.chosen].any()
        taken = steps.chosen & is_true & says_something
    return [taken, reward.astype(np.float32), terminated]


def _rewards(
    env: gym.Env, steps: Replayed, achieved: Goals, desired: Goals, new: Goals, clips: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`compute_reward` for the steps' own goals, and for the new goals of the chosen ones.

    It may be slow, so it is taken to agree with `step` everywhere if it does on a sample.
    """

    def compute(*goals: Goals) -> np.ndarray:
        values = ask_about_goals(env, "compute_reward", *goals)
        return np.sign(values) if clips else values

    sample = steps.reward[:_LEAST_CHECKED]
    checked = (steps.reward < sample.min()) | (steps.reward > sample.max()) | steps.terminated
    checked[:_LEAST_CHECKED] = True
    own, other = steps.reward.copy(), steps.reward.copy()
    own[checked], other[steps.chosen] = _for_both(
        compute, achieved, (desired, checked), (new, steps.chosen)
    )
    if differs(steps.reward, own).any() and not checked.all():
        own[~checked] = compute(*([x[~checked] for x in goal] for goal in (achieved, desired)))
    return own, other


def _arrivals(
    env: gym.Env,
    steps: Replayed,
    real: np.ndarray,
    goals: tuple[Goals, Goals, Goals],
    own: np.ndarray,
    other: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Whether each step's own goal ends the episode, and its new one. None if nothing tells."""
    achieved, desired, new = goals
    arrived, would_arrive = np.zeros((2, len(steps.chosen)), bool)
    checked = steps.terminated | (np.arange(len(arrived)) < _LEAST_CHECKED)
    if env.has_wrapper_attr("compute_terminated"):
        with contextlib.suppress(NotImplementedError):  # As `GoalEnv`'s own raises.
            arrived[checked], would_arrive[steps.chosen] = _for_both(
                lambda *pair: ask_about_goals(env, "compute_terminated", *pair) != 0,
                *(achieved, (desired, checked), (new, steps.chosen)),
            )
            ended = steps.terminated[:_LEAST_CHECKED][arrived[:_LEAST_CHECKED]]
            is_a_stub = not (arrived.any() or would_arrive.any())
            if not is_a_stub and 2 * ended.sum() >= len(ended):
                return arrived, would_arrive
    # `compute_reward` may be a cost. Steps that achieve their new goal show which way is nearer.
    hits = steps.chosen & (_flat(achieved) == _flat(new)).all(axis=1)
    sign = 1 if (other - own)[hits].sum() >= 0 else -1
    threshold = ending_threshold(sign * own[real], steps.terminated[real])
    return None if threshold is None else (sign * own > threshold, sign * other > threshold)


def _for_both(
    judge: Callable[[Goals, Goals], np.ndarray], achieved: Goals, *sides: tuple[Goals, np.ndarray]
) -> list[np.ndarray]:
    """In one call, judges two desired goals, each on the rows that go with it."""
    (first, rows), (second, more) = sides
    values = judge(
        [np.concatenate([x[rows], x[more]]) for x in achieved],
        [np.concatenate([x[rows], y[more]]) for x, y in zip(first, second, strict=True)],
    )
    return np.split(values, [np.count_nonzero(rows)])


def _flat(goal: Goals) -> np.ndarray:
    return np.hstack([x.reshape(len(x), -1) for x in goal])


class _BlankInfo(dict):
    """A replay keeps no `info`. What that adds to a reward is in the step's own reward already."""

    def __missing__(self, key: Any) -> float:
        return 0.0


def ask_about_goals(env: gym.Env, name: str, achieved: Goals, desired: Goals) -> np.ndarray:
    """Float32 `[N]` from the method `name`, given goals as the environment declares them."""
    method, count = env.get_wrapper_attr(name), len(achieved[0])
    space: Any = env.observation_space
    sides = []
    for key, arrays in zip(GOAL_KEYS, (achieved, desired), strict=True):
        layout = Layout(space[key], key)
        pairs = zip(layout.leaves, arrays, strict=True)
        sides.append((layout, [array.astype(leaf.space.dtype) for leaf, array in pairs]))
    values = None
    # Many take only one goal: given a batch, they fail or give one value for all of it.
    with contextlib.suppress(Exception):
        batches = (layout.nest([x.copy() for x in leaves]) for layout, leaves in sides)
        answer = method(*batches, np.full(count, _BlankInfo()))
        values = np.asarray(answer, np.float32).reshape(count)
    try:
        if values is None:
            rows = (map(layout.nest, zip(*leaves, strict=True)) for layout, leaves in sides)
            answer = [method(*pair, _BlankInfo()) for pair in zip(*rows, strict=True)]
            values = np.asarray(answer, np.float32).reshape(count)
        if not np.isfinite(values).all():
            raise ValueError(f"`{name}` returned NaN or an infinity")
    except Exception as error:
        error.add_note(
            f"Hindsight replay calls `{name}(achieved_goal, desired_goal, info)` with an `info` in "
            "which every key reads as 0, and needs one finite number for each pair of goals. Mend "
            "it, or set the agent's `hindsight=false`."
        )
        raise
    return values
