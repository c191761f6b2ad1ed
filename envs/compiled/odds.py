"""Compares a copy with its original by their odds, where it cannot be put into the same state.

Both play random episodes. Half of the copy's episodes teach a nearest-neighbour model what each
step leads to. If the copy is true, the model errs alike on the other half and on the original.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.randomness import make_key
from rlapp.core.records import where_rows
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.random_play import RandomStep, random_episode
from rlapp.envs.compiled.allowance import Allowance
from rlapp.envs.compiled.random_play import as_rows, random_actions, squared_distances
from rlapp.envs.compiled.rules import Rules
from rlapp.spaces.description import MASK, Arrays

_EPISODES, _LONGEST = 256, 200
_ORIGINAL_STEPS = 5000
_MOST_FEATURES, _MOST_KNOWN_STEPS, _STEPS_PREDICTED = 32, 2**14, 16
_FALSE_ALARM = 1e-7  # Of each test.
_TOLERANCE = 2e-3  # Relative and absolute, as float32 drifts from float64 over an episode.


class Steps(NamedTuple):
    """One episode, `[T, ...]`."""

    before: np.ndarray  # the observation's features
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    after: np.ndarray


def differing_odds(rules: Rules, original: EnvAdapter, time_limit: int | None) -> str | None:
    """What differs between the episodes of the two, if anything does."""
    player = _Player(rules, min(time_limit or _LONGEST, _LONGEST))
    real, copied = player.play_original(original), player.play_copy()
    model = _Model(copied[_EPISODES:])
    ours, theirs = (
        [dict(model.measure(episode)) for episode in side] for side in (copied[:_EPISODES], real)
    )
    for name in ours[0]:
        a, b = (np.array([measures[name] for measures in side]) for side in (theirs, ours))
        if _differ(a, b):
            return (
                f"Over {len(a)} episodes of random play, {name} is {a.mean():.4g} on average in "
                f"the original, and {b.mean():.4g} in the copy, with other odds than chance allows."
            )
    return None


class _Player:
    def __init__(self, rules: Rules, longest: int) -> None:
        self._rules, self._longest = rules, longest
        self._rng = np.random.default_rng(0)
        size = sum(leaf.size for leaf in rules.description.observations.leaves)
        is_large = size > _MOST_FEATURES
        self._projection = self._rng.normal(size=(size, _MOST_FEATURES)) if is_large else None

    def play_original(self, original: EnvAdapter) -> list[Steps]:
        episodes: list[Steps] = []
        allowance, steps = Allowance(), 0
        while len(episodes) < _EPISODES and steps < _ORIGINAL_STEPS and not allowance.is_spent:
            first = allowance.call(original.reset, len(episodes))
            played = allowance.timed(random_episode(original, first, self._rng))
            rows = [self._original_row(step) for step in itertools.islice(played, self._longest)]
            episodes.append(Steps(*map(np.concatenate, zip(*rows, strict=True))))
            steps += len(rows)
        return episodes

    def play_copy(self) -> list[Steps]:
        rules, count = self._rules, 2 * _EPISODES
        step, observe = traced(rules.step, xla=False), traced(rules.observe, xla=False)
        state = traced(rules.reset, xla=False)(make_key(0, "odds"), count)
        rows: list[Steps] = []
        seen = _arrays(observe(state))
        is_live, lengths = np.ones(count, bool), np.zeros(count, int)
        while is_live.any() and len(rows) < self._longest:
            action = random_actions(rules.description, seen, self._rng)
            result = step(state, action, make_key(0, "odds", len(rows) + 1))
            after = _arrays(observe(result.state))
            rows.append(self._row(seen, action, result.reward, result.terminated, after))
            lengths += is_live
            is_live &= ~(result.terminated | result.truncated).numpy()
            # An episode that is over stands still, as its next step need not be defined.
            state = where_rows(tf.constant(is_live), result.state, state)
            seen = _arrays(observe(state))
        fields = [np.stack(field, axis=1) for field in zip(*rows, strict=True)]
        return [Steps(*(x[row, :length] for x in fields)) for row, length in enumerate(lengths)]

    def _original_row(self, step: RandomStep) -> Steps:
        seen, action, after = map(_batched, (step.observation, step.action, step.next_observation))
        return self._row(seen, action, [step.reward], [step.terminated], after)

    def _row(
        self, seen: Arrays, action: Arrays, reward: Any, terminated: Any, after: Arrays
    ) -> Steps:
        paid, ended = (np.asarray(x, np.float64) for x in (reward, terminated))
        return Steps(self._features(seen), as_rows(action), paid, ended, self._features(after))

    def _features(self, seen: Arrays) -> np.ndarray:
        rows = as_rows({name: x for name, x in seen.items() if name != MASK})
        return rows if self._projection is None else rows @ self._projection


class _Model:
    def __init__(self, episodes: list[Steps]) -> None:
        steps = Steps(*map(np.concatenate, zip(*episodes, strict=True)))
        rows = np.random.default_rng(0).permutation(len(steps.reward))[:_MOST_KNOWN_STEPS]
        self._known = Steps(*(x[rows] for x in steps))
        inputs = np.hstack(self._known[:2])
        self._centre, self._scale = inputs.mean(axis=0), inputs.std(axis=0) + _TOLERANCE
        self._inputs = self._scaled(self._known)

    def measure(self, episode: Steps) -> Iterator[tuple[str, float]]:
        yield "the length", len(episode.reward)
        yield "the return", episode.reward.sum()
        yield "the share that terminates", episode.terminated[-1]
        for index, value in enumerate(episode.before[0]):
            yield f"feature {index} of the first observation", value
        rows = np.unique(np.linspace(0, len(episode.reward) - 1, _STEPS_PREDICTED).astype(int))
        steps = Steps(*(x[rows] for x in episode))
        nearest = squared_distances(self._scaled(steps), self._inputs).argmin(axis=1)
        like = Steps(*(x[nearest] for x in self._known))
        errors = {
            "`reward`": steps.reward - like.reward,
            "`terminated`": steps.terminated - like.terminated,
        }
        changes = (steps.after - steps.before) - (like.after - like.before)
        errors |= {
            f"feature {index} of the next observation": x for index, x in enumerate(changes.T)
        }
        for name, error in errors.items():
            yield f"the excess of {name} over that of a like step of the copy", error.mean()
            yield (
                f"the distance of {name} from that of a like step of the copy",
                np.abs(error).mean(),
            )

    def _scaled(self, steps: Steps) -> np.ndarray:
        return ((np.hstack(steps[:2]) - self._centre) / self._scale).astype(np.float32)


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    """The two-sample Kolmogorov-Smirnov test, for which values within the tolerance are equal."""

    def excess(x: np.ndarray, y: np.ndarray) -> float:
        reach = np.sort(x) + _TOLERANCE * (1 + np.abs(np.sort(x)))
        shares = np.arange(1, len(x) + 1) / len(x)
        return float((shares - np.searchsorted(np.sort(y), reach, "right") / len(y)).max())

    bound = math.sqrt(math.log(2 / _FALSE_ALARM) / 2 * (1 / len(a) + 1 / len(b)))
    return max(excess(a, b), excess(b, a)) > bound


def _batched(seen: Arrays) -> Arrays:
    return {name: x[None] for name, x in seen.items()}


def _arrays(tensors: dict[str, tf.Tensor]) -> Arrays:
    return {name: x.numpy() for name, x in tensors.items()}
