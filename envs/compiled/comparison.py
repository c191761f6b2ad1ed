"""Steps a compiled copy beside its Python original, to find where they first differ.

The two draw other random numbers. So the copy takes each step many times, from the original's
state, and the original's result must lie among its results.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.randomness import make_key
from rlapp.core.records import Nest
from rlapp.core.spaces import MASK, Arrays
from rlapp.envs.compiled.environment import defines
from rlapp.envs.compiled.rules import Rules
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.envs.hosted.random_actions import random_action
from rlapp.errors import EnvError
from rlapp.system.tracebacks import user_traceback

_STEPS, _SECONDS = 1000, 10.0
_TRIES = 256
_MORE_BATCHES = 32  # Before a result is called impossible: it may only be rare.
_TOLERANCE = 1e-4  # Relative and absolute, for float32 against float64.
_MOST_DEVIATIONS = 5.0
_DEFINE_STATE_OF = "Give the copy a `state_of(self, original)` that returns the original's state."


class DifferenceError(Exception):
    """Says where and how the two differ."""


class CannotCompareError(Exception):
    """The copy cannot be put into the original's state."""


class Comparison:
    def __init__(self, rules: Rules, original: EnvAdapter, time_limit: int | None) -> None:
        self._rules = rules
        self._original = original
        self._time_limit = time_limit
        self._keys = (make_key(0, "comparison", number) for number in itertools.count())
        self._reset = traced(self._reset_all, xla=False)
        self._step = traced(self._step_all, xla=False)
        self._observe = traced(rules.observe, xla=False)
        self._like = self._reset(next(self._keys))[0]
        self._is_guessing = False
        # By field: the sum and the largest of the original's distances from the copy's mean, and
        # the sum of the copy's variances.
        self._drift, self._largest, self._variance = (
            defaultdict[str, Any](float) for _ in range(3)
        )

    def run(self) -> int:
        """Returns how many steps agreed, or raises."""
        rng, description = np.random.default_rng(0), self._rules.description
        deadline, episode, steps, elapsed = time.monotonic() + _SECONDS, -1, 0, 0
        while steps < _STEPS and (time.monotonic() < deadline or not steps):
            if not elapsed:
                episode += 1
                seen = self._original.reset(episode)
                state = self._start(seen, f"At the start of the episode with seed {episode}")
            action = random_action(description, description.mask_in(seen), rng)
            steps, elapsed = steps + 1, elapsed + 1
            place = f"At step {elapsed} of the episode with seed {episode}, after {_spell(action)}"
            seen, reward, terminated, truncated, _ = self._original.step(action)
            real: dict[str, Any] = {**seen, "reward": reward, "terminated": terminated}
            if terminated or truncated:
                real.pop(MASK, None)
            if not terminated and elapsed != self._time_limit:
                real["truncated"] = truncated
            state = self._advance(state, action, real, place)
            if terminated or truncated:
                elapsed = 0
            elif (known := self._known_state(seen, place)) is not None:
                state = known
        self._require_same_odds(steps)
        return steps

    def _start(self, seen: Arrays, place: str) -> Nest:
        known = self._known_state(seen, place)
        self._is_guessing = known is None
        states, found = self._require_among(seen, self._reset, place, "first ")
        if known is not None:
            return known
        row = _nearest(seen, found)
        if not all(_is_close(found[name][row], seen[name]).all() for name in seen):
            raise CannotCompareError(f"The two start at random states. {_DEFINE_STATE_OF}")
        return _repeated(states, row)

    def _advance(self, state: Nest, action: Arrays, real: Arrays, place: str) -> Nest:
        states, found = self._require_among(real, lambda key: self._step(state, action, key), place)
        return _repeated(states, _nearest(real, found))

    def _known_state(self, seen: Arrays, place: str) -> Nest:
        """From `state_of`, or from the observation if that is the whole state. Else None."""
        env, like = self._rules.env, tf.nest.flatten(self._like)
        is_told = defines(env, "state_of")
        try:
            parts = [x for name, x in seen.items() if name != MASK]
            if is_told:
                parts = _parts_like(self._like, env.state_of(self._original.env.unwrapped))
            leaves = [
                tf.constant(np.broadcast_to(np.asarray(part, x.dtype.as_numpy_dtype), x.shape))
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
        self, real: Arrays, draw: Callable[[tf.Tensor], Any], place: str, label: str = ""
    ) -> tuple[Nest, Arrays]:
        """The copy's states and results, of a batch that has results like the `real` ones."""
        for attempt in range(_MORE_BATCHES):
            states, tensors = draw(next(self._keys))
            found = {name: x.numpy().astype(np.float64) for name, x in tensors.items()}
            for name, value in real.items() if not attempt else ():
                self._note(label + name, value - found[name].mean(axis=0), found[name].var(axis=0))
            if not (difference := _first_difference(real, found)):
                return states, found
        doubt = f" If the observation does not show all of the state: {_DEFINE_STATE_OF}"
        raise DifferenceError(f"{place}, {difference}.{doubt * self._is_guessing}")

    def _note(self, name: str, distance: Any, variance: Any) -> None:
        distance = np.where(
            variance > _TOLERANCE**2, distance, 0.0
        )  # What is certain has been compared.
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


def _is_close(a: Any, b: Any) -> np.ndarray:
    return np.asarray(np.isclose(a, np.asarray(b, np.float64), _TOLERANCE, _TOLERANCE))


def _nearest(real: Arrays, found: Arrays) -> int:
    distances = (np.abs(found[name] - x).reshape(_TRIES, -1).sum(1) for name, x in real.items())
    return int(np.argmin(sum(distances)))


def _repeated(states: Nest, row: int) -> Nest:
    return tf.nest.map_structure(lambda x: tf.repeat(x[row : row + 1], _TRIES, axis=0), states)


def _element(name: str, index: tuple[Any, ...]) -> str:
    return f"`{name}{[int(i) for i in index] or ''}`"


def _number(value: Any, dtype: np.dtype) -> str:
    return str(bool(value)) if dtype.kind == "b" else f"{float(value):.6g}"


def _spell(action: Arrays) -> str:
    return ", ".join(f"{name} {np.array2string(x, precision=4)}" for name, x in action.items())
