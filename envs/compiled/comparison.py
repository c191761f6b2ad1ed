"""Steps a compiled copy beside its Python original, to find where they first differ.

The two draw other random numbers. So the copy takes each step many times, from the original's
state, and the original's result must lie among its results.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.randomness import make_key
from rlapp.core.records import Nest
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.random_play import RandomStep, random_episode
from rlapp.envs.compiled.allowance import Allowance
from rlapp.envs.compiled.batch import CompiledBatch
from rlapp.envs.compiled.environment import defines
from rlapp.envs.compiled.odds import differing_odds
from rlapp.envs.compiled.random_play import as_rows
from rlapp.envs.make.ids import find_spec
from rlapp.errors import EnvError
from rlapp.spaces.description import MASK, Arrays
from rlapp.system.tracebacks import user_traceback

_STEPS = 1000
_STICKY = 0.9  # In every second episode, the share of actions that are the last one again.
_TRIES = 256
_MORE_BATCHES = 512  # Before a result is called impossible: it may only be rare.
_TOLERANCE = 1e-4  # Relative and absolute, for float32 against float64.
_MOST_DEVIATIONS = 5.0


class DifferenceError(Exception):
    """Says where and how the two differ."""


class _UnknownStateError(Exception):
    """The copy cannot be put into the original's state."""


def compare(copy: CompiledBatch, original: EnvAdapter) -> int | None:
    """Raises if the two differ. Returns how many steps agreed, or None if only their odds did.

    If the original has no time limit, and yet truncates at the copy's own, the copy keeps that.
    """
    comparison = _Comparison(copy, original)
    try:
        return comparison.run()
    except DifferenceError:
        if not comparison.has_guessed:
            raise
    except _UnknownStateError:
        pass
    if difference := differing_odds(copy.rules, original, copy.time_limit):
        raise DifferenceError(difference)
    return None


class _Comparison:
    def __init__(self, copy: CompiledBatch, original: EnvAdapter) -> None:
        self._copy = copy
        self._rules = rules = copy.rules
        self._original = original
        self._own_limit = rules.env.max_episode_steps or find_spec(rules.name).max_episode_steps
        # Keys and states stay in NumPy, as an eager op takes longer than the whole traced step.
        key = make_key(0, "comparison").numpy()
        self._keys = (key + np.array([0, number]) for number in itertools.count())
        self._reset = traced(self._reset_all, xla=False)
        self._step = traced(self._step_all, xla=False)
        self._observe = traced(rules.observe, xla=False)
        self._like = self._reset(next(self._keys))[0]
        self._is_told = defines(rules.env, "state_of")
        self._shows_state = True  # Whether each of the copy's states has been its observation.
        self.has_guessed = False  # Whether the state that it was put into may have been another.
        # By field: the sum and the largest of the original's distances from the copy's mean, and
        # the sum of the copy's variances.
        self._drift, self._largest, self._variance = (
            defaultdict[str, Any](float) for _ in range(3)
        )

    def run(self) -> int:
        """Returns how many steps agreed, or raises."""
        rng, allowance, episode, steps = np.random.default_rng(0), Allowance(), 0, 0
        while True:
            seen = allowance.call(self._original.reset, episode)
            state = self._start(seen, f"At the start of the episode with seed {episode}")
            # Holding an action reaches states that changing it at every step seldom does.
            played = random_episode(self._original, seen, rng, sticky=_STICKY * (episode % 2))
            for elapsed, step in enumerate(allowance.timed(played), 1):
                state = self._follow(state, step, episode, elapsed)
                steps += 1
                if steps == _STEPS or allowance.is_spent:
                    self._require_same_odds(steps)
                    return steps
            episode += 1

    def _follow(self, state: Nest, step: RandomStep, episode: int, elapsed: int) -> Nest:
        """The copy's state after the original's `step`."""
        place = f"At step {elapsed} of the episode with seed {episode}, after {_spell(step.action)}"
        real: dict[str, Any] = {**step.next_observation, "reward": step.reward}
        real["terminated"] = step.terminated
        if step.ended:
            real.pop(MASK, None)
        elif self._rules.description.players == 2:
            real["moves again"] = self._original.moves_again
        if step.truncated and self._copy.time_limit is None and elapsed == self._own_limit:
            self._copy.time_limit = elapsed
        if not step.terminated and elapsed != self._copy.time_limit:
            real["truncated"] = step.truncated
        states, found = self._require_among(real, partial(self._step, state, step.action), place)
        state = self._likeliest(real, states, found)
        known = None if step.ended else self._known_state(step.next_observation, place)
        return state if known is None else known

    def _start(self, seen: Arrays, place: str) -> Nest:
        states, found = self._require_among(seen, self._reset, place, "first ")
        known = self._known_state(seen, place)
        if known is None and not _matching(seen, found).any():
            raise _UnknownStateError
        return self._likeliest(seen, states, found) if known is None else known

    def _likeliest(self, real: Arrays, states: Nest, found: Arrays) -> Nest:
        if not (self._is_told or self._shows_state):
            rows = as_rows([x.numpy() for x in tf.nest.flatten(states)])[_matching(real, found)]
            self.has_guessed |= not len(rows) or not _is_close(rows, rows[0]).all()
        return _repeated(states, _nearest(real, found))

    def _known_state(self, seen: Arrays, place: str) -> Nest:
        """From `state_of`, or from the observation if that is the whole state. Else None."""
        env, like = self._rules.env, tf.nest.flatten(self._like)
        if not (is_told := self._is_told) and not self._shows_state:
            return None
        try:
            parts = [x for name, x in seen.items() if name != MASK]
            if is_told:
                parts = _parts_like(self._like, env.state_of(self._original.env.unwrapped))
            leaves = [
                np.broadcast_to(np.asarray(part, x.dtype.as_numpy_dtype), tuple(x.shape))
                for part, x in zip(parts, like, strict=True)
            ]
        except Exception as error:
            if not is_told:
                return None
            raise EnvError(
                f"`state_of` of {self._rules.name} must return one state, nested like that of "
                f"`reset`, with no batch axis.\n{user_traceback(error)}"
            ) from error
        state = tf.nest.pack_sequence_as(self._like, leaves)
        shown = {name: x.numpy() for name, x in self._observe(state).items()}
        difference = _first_difference(seen, shown)
        if difference and is_told:
            raise DifferenceError(f"{place}, in the state from `state_of`, {difference}.")
        return None if difference else state

    def _require_among(
        self, real: Arrays, draw: Callable[[np.ndarray], Any], place: str, label: str = ""
    ) -> tuple[Nest, Arrays]:
        """The copy's states and results, of a batch that has results like the `real` ones."""
        extremes: Arrays = {}  # By field, `[2, ...]`: the least and the greatest so far.
        strays = dict(real)  # The fields that have a value which no batch so far could give.
        for attempt in range(_MORE_BATCHES):
            states, tensors = draw(next(self._keys))
            found = {name: x.numpy().astype(np.float64) for name, x in tensors.items()}
            self._shows_state = self._shows_state and self._are_observed(states, found)
            for name, value in real.items():
                if not attempt:
                    self._note(label + name, value - found[name].mean(0), found[name].var(0))
                results = np.concatenate([extremes.get(name, found[name][:1]), found[name]])
                extremes[name] = np.stack([results.min(axis=0), results.max(axis=0)])
            strays = {name: x for name, x in strays.items() if _in_gaps(x, found[name]).any()}
            if not (difference := _first_difference(real, extremes) or _first_gap(strays, found)):
                return states, found
        raise DifferenceError(f"{place}, {difference}.")

    def _are_observed(self, states: Nest, found: Arrays) -> bool:
        shown = as_rows([found[leaf.name] for leaf in self._rules.description.observations.leaves])
        held = as_rows([x.numpy() for x in tf.nest.flatten(states)])
        return held.shape == shown.shape and bool(_is_close(held, shown).all())

    def _note(self, name: str, distance: Any, variance: Any) -> None:
        # What is certain has been compared.
        distance = np.where(variance > _TOLERANCE**2, distance, 0.0)
        self._drift[name] += distance
        self._largest[name] = np.maximum(self._largest[name], np.abs(distance))
        self._variance[name] += variance

    def _require_same_odds(self, steps: int) -> None:
        for name, drift in self._drift.items():
            # Beside a rare event's variance, one occurrence would look like many standard errors.
            spread = np.sqrt(self._variance[name] + self._largest[name] ** 2) + 1e-12
            deviations = np.asarray(drift / spread)
            if (worst := np.abs(deviations)).max() > _MOST_DEVIATIONS:
                index = np.unravel_index(worst.argmax(), worst.shape)
                side = "higher" if deviations[index] > 0 else "lower"
                raise DifferenceError(
                    f"Each step is possible in both, but their odds differ: over {steps:,} steps, "
                    f"the original's {_element(name, index)} was {side} than the copy's by "
                    f"{worst.max():.0f} standard errors."
                )

    def _reset_all(self, key: tf.Tensor) -> Any:
        state = self._rules.reset(key, _TRIES)
        return state, self._rules.observe(state)

    def _step_all(self, state: Nest, action: Any, key: tf.Tensor) -> Any:
        actions = {name: tf.repeat(x[None], _TRIES, axis=0) for name, x in action.items()}
        step = self._rules.step(state, actions, key)
        outcome = {name: getattr(step, name) for name in ("reward", "terminated", "truncated")}
        again = self._rules.moves_again(state, step.state)
        outcome["moves again"] = tf.zeros_like(step.terminated) if again is None else again
        return step.state, self._rules.observe(step.state) | outcome


def _parts_like(like: Nest, state: Any) -> list[Any]:
    """The leaves of `state` in the order of `like`. A list of numbers is one leaf."""
    if isinstance(like, dict):
        return [part for key in sorted(like) for part in _parts_like(like[key], state[key])]
    if isinstance(like, list | tuple):
        return [part for pair in zip(like, state, strict=True) for part in _parts_like(*pair)]
    return [state]


def _first_difference(real: Arrays, found: Arrays) -> str | None:
    for name, value in real.items():
        value, results = np.asarray(value), found[name].astype(np.float64)
        low, high = results.min(axis=0), results.max(axis=0)
        slack = (high - low) / 2 * (value.dtype.kind == "f")  # For a tail that was not drawn.
        fits = _is_close(np.clip(value, low - slack, high + slack), value)
        if not fits.all():
            index = np.unravel_index(fits.argmin(), fits.shape)
            ends = (_number(np.asarray(x)[index], value.dtype) for x in (low, high))
            return (
                f"{_element(name, index)} is {_number(value[index], value.dtype)} in the original, "
                f"and {' to '.join(dict.fromkeys(ends))} in the copy"
            )
    return None


def _in_gaps(value: Any, results: np.ndarray) -> np.ndarray:
    """The elements that are none of the `[_TRIES, ...]` results, where those take few values."""
    is_new = ~_is_close(results, value).any(axis=0)
    if not is_new.any():
        return np.asarray(is_new)
    # A value that came only once suggests that there are others which did not come.
    jumps = np.diff(np.sort(results, axis=0), axis=0, prepend=-np.inf, append=np.inf) != 0
    return np.asarray(is_new & ~(jumps[1:] & jumps[:-1]).any(axis=0))


def _first_gap(real: Arrays, found: Arrays) -> str | None:
    for name, value in real.items():
        value, gaps = np.asarray(value), _in_gaps(value, found[name])
        index = np.unravel_index(gaps.argmax(), gaps.shape)
        results = np.unique(np.moveaxis(found[name], 0, -1)[index])
        return (
            f"{_element(name, index)} is {_number(value[index], value.dtype)} in the original, "
            f"and {' or '.join(_number(x, value.dtype) for x in results[:8])} in the copy"
        )
    return None


def _is_close(a: Any, b: Any) -> np.ndarray:
    return np.asarray(np.isclose(a, np.asarray(b, np.float64), _TOLERANCE, _TOLERANCE))


def _matching(real: Arrays, found: Arrays) -> np.ndarray:
    """Bool `[_TRIES]`: the results that are the `real` one."""
    fits = [_is_close(found[name], x).reshape(_TRIES, -1).all(axis=1) for name, x in real.items()]
    return np.all(fits, axis=0)


def _nearest(real: Arrays, found: Arrays) -> int:
    distances = (np.abs(found[name] - x).reshape(_TRIES, -1).sum(1) for name, x in real.items())
    return int(np.argmin(sum(distances)))


def _repeated(states: Nest, row: int) -> Nest:
    return tf.nest.map_structure(lambda x: x.numpy()[[row] * _TRIES], states)


def _element(name: str, index: tuple[Any, ...]) -> str:
    return f"`{name}{[int(i) for i in index] or ''}`"


def _number(value: Any, dtype: np.dtype) -> str:
    return str(bool(value)) if dtype.kind == "b" else f"{float(value):.6g}"


def _spell(action: Arrays) -> str:
    return ", ".join(f"{name} {np.array2string(x, precision=4)}" for name, x in action.items())
