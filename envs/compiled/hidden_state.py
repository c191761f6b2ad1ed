"""Finds what chance has put into a state that the observations do not show.

Many episodes are played with the same actions, so only chance tells them apart. An element of the
state is hidden if it differs between episodes that look alike. It matters if an episode goes
differently once it has the other's element.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.records import Nest, where_rows
from rlapp.envs.compiled.random_play import as_rows, random_actions, squared_distances
from rlapp.envs.compiled.rules import Rules
from rlapp.spaces.description import Arrays

_MOST_EPISODES, _FEWEST_EPISODES, _MOST_ELEMENTS = 512, 32, 2**21
_LOOKS = (0, 1, 2, 3, 4, 5, 6, 8, 11, 15, 20, 27, 36, 48)  # The steps before which states are read.
_LONGEST, _SHORT_REPLAY = 128, 3
_CLOSEST_PAIRS = 64
_EQUAL = 1e-9  # A squared distance between observations, in units of their spread.
_DEVIATIONS = 6.0  # Standard errors that chance does not reach.
_LEAST_SHARE = 0.05  # Of the episodes, that a hidden element must change.
_KEY_SPREAD = 2**20


class HiddenState(NamedTuple):
    # Bool `[elements]` of the flattened state: pure noise, such as a key, that a search draws anew.
    noise: np.ndarray
    first_states: list[np.ndarray]  # `[N, ...]` leaves to draw that noise from.
    secrets: list[int]  # The leaves that hide more than noise, so that no search is honest.


NOTHING_HIDDEN = HiddenState(np.zeros(0, bool), [], [])


class _Moment(NamedTuple):
    """Before one step of all episodes."""

    state: list[np.ndarray]  # `[N, ...]` leaves, kept at the steps in `_LOOKS`
    is_live: np.ndarray  # [N]
    action: Arrays
    outcome: np.ndarray  # [N] a digest of the reward, the ends and the next observation


class _Look(NamedTuple):
    """What the states before one step hide. The flags are `[elements]`."""

    step: int
    partner: np.ndarray  # [N] the live episode that looks most like each
    hidden: np.ndarray
    is_certain: np.ndarray  # It differs between episodes whose observations were all the same.
    is_noise: np.ndarray  # It is as in a first state, whatever was observed.


def find_hidden_state(rules: Rules, like: Nest) -> HiddenState:
    """`like` has the specs of one state."""
    play = _Play(rules, like)
    looks = list(play.run())
    first = play.moments[0].state
    is_noise = np.all([look.is_noise for look in looks], axis=0)
    is_wide = as_rows(first).std(axis=0) > _KEY_SPREAD
    is_integer = np.array([x.dtype.kind in "iu" for x in first])[play.leaf_of]
    hidden = np.any([look.hidden for look in looks], axis=0)
    keys = hidden & is_noise & is_wide & is_integer
    if not play.matters(looks, hidden & ~keys):
        return HiddenState(keys, first, [])
    leaves = np.unique(play.leaf_of[hidden & ~keys]).tolist()
    culprits = [x for x in leaves if play.matters(looks, ~keys & (play.leaf_of == x))] or leaves
    blamed = hidden & ~keys & np.isin(play.leaf_of, culprits)
    is_certain = np.any([look.is_certain for look in looks], axis=0)
    # In a game, what one player cannot see is no noise to the other.
    can_redraw = rules.description.players == 1 and (is_noise & is_certain)[blamed].all()
    if can_redraw and not play.matters(looks, ~keys & ~blamed):
        return HiddenState(keys | blamed, first, [])
    return HiddenState(keys, first, culprits)


class _Play:
    def __init__(self, rules: Rules, like: Nest) -> None:
        self._rules, self._like = rules, like
        sizes = [spec.shape.num_elements() for spec in tf.nest.flatten(like)]
        self.leaf_of = np.repeat(np.arange(len(sizes)), sizes)  # [elements]
        shown = sum(leaf.size for leaf in rules.description.observations.leaves)
        fitting = _MOST_ELEMENTS // (sum(sizes) + shown)
        self._count = int(np.clip(fitting, 2 * _FEWEST_EPISODES, _MOST_EPISODES))
        self._rng = np.random.default_rng(0)
        self._step = traced(self._step_live, xla=False)
        self._observe = traced(lambda leaves: rules.observe(self._nest(leaves)), xla=False)
        self.moments: list[_Moment] = []

    def run(self) -> Iterator[_Look]:
        state = tf.nest.flatten(traced(self._rules.reset, xla=False)(_key(-1), self._count))
        is_live = np.ones(self._count, bool)
        apart = np.zeros((self._count, self._count))  # By all observations so far.
        for step in range(_LONGEST):
            seen = self._seen(state)
            if step <= _LOOKS[-1] and is_live.sum() >= _FEWEST_EPISODES:
                features = _standardized(as_rows(seen))
                apart += (apart_now := squared_distances(features, features))
            leaves = [x.numpy() for x in state] if step in _LOOKS else []
            if leaves and is_live.sum() >= _FEWEST_EPISODES:
                first = self.moments[0].state if step else leaves
                yield self._look(
                    step, leaves, first, np.flatnonzero(is_live), features, apart, apart_now
                )
            action = random_actions(self._rules.description, seen, self._rng, alike=True)
            state, outcome, stays = self._advance(state, action, step, is_live)
            self.moments.append(_Moment(leaves, is_live, action, outcome))
            if not (is_live := stays).any():
                return

    def matters(self, looks: list[_Look], among: np.ndarray) -> bool:
        """Whether episodes go differently with their partners' hidden elements."""
        tried = np.zeros_like(among)
        for look in looks:
            swapped = look.hidden & among
            if not swapped.any():
                continue
            last = _LONGEST if (swapped & ~tried).any() else look.step + _SHORT_REPLAY
            tried |= swapped
            start = self.moments[look.step]
            state, is_live, changed = (
                self._mixed(start.state, look.partner, swapped),
                start.is_live,
                0,
            )
            for step, moment in list(enumerate(self.moments))[look.step : last]:
                state, outcome, stays = self._advance(state, moment.action, step, is_live)
                differs = is_live & (outcome != moment.outcome)
                is_live, changed = stays & ~differs, changed + differs.sum()
                if changed >= max(4, _LEAST_SHARE * start.is_live.sum()):
                    return True
        return False

    def _look(
        self,
        step: int,
        leaves: list[np.ndarray],
        first: list[np.ndarray],
        rows: np.ndarray,
        features: np.ndarray,
        *distances: np.ndarray,
    ) -> _Look:
        values, at_first = as_rows(leaves)[rows], as_rows(first)
        error = np.sqrt((values.var(axis=0) + at_first.var(axis=0)) / len(rows))
        is_noise = np.abs(values.mean(axis=0) - at_first.mean(axis=0)) <= _DEVIATIONS * error
        spreads = values.std(axis=0), at_first.std(axis=0)
        is_noise &= np.maximum(*spreads) <= 2 * np.minimum(*spreads)
        varies = np.ptp(values, axis=0) > 1e-5 * np.abs(values).max(axis=0)
        values = _standardized(values[:, varies])
        hidden, is_certain = np.zeros_like(varies), np.zeros_like(varies)
        unexplained = _unexplained(values, features[rows])
        partner, suspect = np.arange(self._count), np.ones(varies.sum(), bool)
        for index, apart in enumerate(distances):
            apart = apart[np.ix_(rows, rows)]
            ties = _EQUAL * self._rng.random(apart.shape)
            nearest = (apart + ties + np.diag(np.full(len(rows), np.inf))).argmin(axis=1)
            gaps, halves = apart[np.arange(len(rows)), nearest], (values - values[nearest]) ** 2 / 2
            is_noise[varies] &= halves.mean(axis=0) > 1 - _DEVIATIONS / np.sqrt(len(rows))
            if not index:
                partner[rows] = rows[nearest]
                is_certain[varies] = (halves[gaps < _EQUAL] > _EQUAL).any(axis=0)
            # Were an element a function of the observations, it would differ about as little.
            closest = np.argsort(gaps + ties[0])[:_CLOSEST_PAIRS]
            closeness = np.sqrt(gaps[closest].mean() / (apart.mean() + _EQUAL))
            share = np.minimum(halves[closest].mean(axis=0), unexplained)
            suspect &= share > np.clip(3 * closeness, 0.05, 0.7)
        hidden[varies] = suspect
        hidden = is_certain | self._unseen(leaves, partner, rows, hidden & ~is_certain)
        return _Look(step, partner, hidden, is_certain, is_noise)

    def _unseen(
        self, leaves: list[np.ndarray], partner: np.ndarray, rows: np.ndarray, among: np.ndarray
    ) -> np.ndarray:
        """The elements that can mostly be changed, one at a time, with the same observation."""
        unseen = np.zeros_like(among)
        if not among.any():
            return unseen
        before, values = as_rows(self._seen(leaves)), as_rows(leaves)
        elements = np.flatnonzero(among)
        for group in np.array_split(elements, -(-8 * len(elements) // len(rows))):
            element = np.resize(group, len(rows))
            swapped = np.zeros(values.shape, bool)
            swapped[rows, element] = True
            shows = (as_rows(self._seen(self._mixed(leaves, partner, swapped))) != before).any(
                axis=1
            )
            differs = values[rows, element] != values[partner[rows], element]
            votes = np.bincount(element, differs * np.where(shows[rows], -1, 1), len(among))
            unseen |= votes > 0
        return unseen

    def _mixed(self, leaves: list[np.ndarray], partner: np.ndarray, swapped: np.ndarray) -> Any:
        """`swapped` is `[elements]` or `[N, elements]`."""
        flags = (np.atleast_2d(swapped)[:, self.leaf_of == index] for index in range(len(leaves)))
        pairs = zip(flags, leaves, strict=True)
        return [
            np.where(x.reshape(len(x), *leaf.shape[1:]), leaf[partner], leaf) for x, leaf in pairs
        ]

    def _seen(self, leaves: Any) -> Arrays:
        return {
            name: x.numpy()
            for name, x in self._observe([*map(tf.convert_to_tensor, leaves)]).items()
        }

    def _advance(self, leaves: Any, action: Arrays, step: int, is_live: np.ndarray) -> Any:
        inputs = tf.nest.map_structure(tf.convert_to_tensor, (leaves, action, is_live))
        leaves, results, is_live = self._step(*inputs, _key(step))
        digests = [hash(row.tobytes()) for row in as_rows([x.numpy() for x in results]) + 0.0]
        return leaves, np.array(digests), is_live.numpy()

    def _step_live(self, leaves: Any, action: Any, is_live: tf.Tensor, key: tf.Tensor) -> Any:
        rules, state = self._rules, self._nest(leaves)
        step = rules.step(state, action, key)
        results = [step.reward, step.terminated, *rules.observe(step.state).values()]
        is_live &= ~(step.terminated | step.truncated)
        return tf.nest.flatten(where_rows(is_live, step.state, state)), results, is_live

    def _nest(self, leaves: Any) -> Nest:
        return tf.nest.pack_sequence_as(self._like, leaves)


def _key(step: int) -> tf.Tensor:
    """Unrelated from step to step, as those of training are."""
    return tf.constant(np.random.default_rng(step + 1).integers(2**62, size=2))


def _standardized(rows: np.ndarray) -> np.ndarray:
    """Without the columns that never vary."""
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def _unexplained(values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The share of each column's variance that a linear function of the `features` leaves."""
    basis, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    basis = basis[:, sizes > 1e-6]
    residuals = values - basis @ (basis.T @ values)
    return (residuals**2).sum(axis=0) / max(len(values) - 1 - basis.shape[1], 1)
