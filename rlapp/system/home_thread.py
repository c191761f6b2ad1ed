"""Lets code that TensorFlow calls on its own threads have work done on the caller's.

Simulators that use sqlite, asyncio, OpenGL or signals work only on the thread that made them.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_local = threading.local()


class HomeThread:
    """A thread that takes calls from others while it waits in `run_elsewhere`."""

    def __init__(self) -> None:
        self._ident = threading.get_ident()
        self._calls: SimpleQueue[Any] = SimpleQueue()

    @classmethod
    def current(cls) -> "HomeThread":
        if not hasattr(_local, "home"):
            _local.home = cls()
        return _local.home

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs `function` on this thread, from any."""
        if threading.get_ident() == self._ident:
            return function(*arguments)
        reply: SimpleQueue[Any] = SimpleQueue()
        self._calls.put((reply, function, arguments))
        return _unwrap(reply.get())

    def run_elsewhere(self, function: Callable[[], T]) -> T:
        """Python handles signals only on the main thread, and not during a TensorFlow call."""
        done: SimpleQueue[Any] = SimpleQueue()

        def work() -> None:
            done.put(_attempt(function, ()))
            self._calls.put(None)

        threading.Thread(target=work, daemon=True).start()
        try:
            while (call := self._calls.get()) is not None:
                call[0].put(_attempt(*call[1:]))
        except BaseException as error:  # From a signal handler. The other thread must end first.
            while (call := self._calls.get()) is not None:
                call[0].put((None, error))
            raise
        return _unwrap(done.get())


def _attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    try:
        return function(*arguments), None
    except BaseException as error:
        return None, error


def _unwrap(outcome: tuple[Any, Any]) -> Any:
    value, error = outcome
    if error is not None:
        raise error
    return value
