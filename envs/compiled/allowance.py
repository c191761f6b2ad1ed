"""How long a comparison may take, so that a slow original does not hold up training."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_ORIGINAL_SECONDS, _SECONDS = 10.0, 30.0


class Allowance:
    """It mostly counts the original's time, so a busy machine compares as much as an idle one."""

    def __init__(self) -> None:
        self._left, self._deadline = _ORIGINAL_SECONDS, time.monotonic() + _SECONDS

    @property
    def is_spent(self) -> bool:
        return self._left < 0 or time.monotonic() > self._deadline

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        began = time.monotonic()
        result = function(*arguments)
        self._left -= time.monotonic() - began
        return result

    def timed(self, steps: Iterator[T]) -> Iterator[T]:
        while (step := self.call(next, steps, None)) is not None:
            yield step
