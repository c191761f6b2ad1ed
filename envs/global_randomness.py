"""Seeds `np.random` and `random` for environments that draw from them, not from `np_random`."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_TWISTER_WORDS = 624


class OwnRandomness:
    """While it is entered, the global generators are one instance's own."""

    def __init__(self) -> None:
        self.is_used = False  # Whether the instance has drawn from them.
        self._seed: int | None = None
        self._state = _get()
        self._entered_with: Any = None

    def seeded(self, seed: int | None) -> "OwnRandomness":
        self._seed = seed
        return self

    def __enter__(self) -> None:
        self._outer = _get()
        if self._seed is None:
            _set(self._state)
            self._entered_with = _fingerprint(self._state)
        else:  # Reading NumPy's state is slow. Just after seeding, it starts with the seed.
            numpy_seed, self._seed = seed_globals(self._seed), None
            self._entered_with = random.getstate(), numpy_seed, _TWISTER_WORDS

    def __exit__(self, *exception: object) -> None:
        self._state = _get()
        self.is_used = self.is_used or self._entered_with != _fingerprint(self._state)
        _set(self._outer)


def seed_globals(seed: int) -> int:
    """Also for a whole process, as some draws are too rare for `OwnRandomness` to notice."""
    # Not the bare seed, which would repeat the stream of an environment's own `Random(seed)`.
    random.seed(f"global {seed}")
    np.random.seed(numpy_seed := random.getrandbits(32))
    return numpy_seed


@contextlib.contextmanager
def unseeded_generators() -> Iterator[list[str]]:
    """Gains an entry for each generator that is made with no seed, by NumPy or by `random`."""
    made: list[str] = []
    numpy: Any = np.random.bit_generator
    python: Any = random.Random
    entropy, seed = getattr(numpy, "randbits", None), python.seed

    def noted_entropy(bits: int) -> int:
        # A copy is made without a seed too, and then given its original's state.
        made.extend(["numpy"] * (sys._getframe(1).f_globals["__name__"] != "numpy.random._pickle"))
        return random.SystemRandom().getrandbits(bits)

    def noted_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        made.extend(["random"] * (a is None))
        seed(self, a, version)

    numpy.randbits, python.seed = noted_entropy, noted_seed
    try:
        yield made
    finally:
        numpy.randbits, python.seed = entropy, seed


def _get() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state(legacy=False)


def _set(state: tuple[Any, Any]) -> None:
    random.setstate(state[0])
    numpy = state[1]
    if numpy["bit_generator"] == "MT19937":  # NumPy reads a list three times as fast.
        numpy = numpy | {"state": numpy["state"] | {"key": numpy["state"]["key"].tolist()}}
    np.random.set_state(numpy)


def _fingerprint(state: tuple[Any, Any]) -> Any:
    """With another generator than the Mersenne Twister, any seeded instance counts as using it."""
    numpy = state[1]["state"]
    return (state[0], int(numpy["key"][0]), numpy["pos"]) if "pos" in numpy else None
