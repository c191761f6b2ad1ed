"""Signal handlers that stay in this process."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any

_handlers_for_children: dict[int, Any] = {}
_forking = threading.local()


def handle_signals(handlers: Mapping[int, Any]) -> dict[int, Any]:
    """Sets handlers that a forked child does not inherit. Returns the earlier ones.

    A child that only noted SIGTERM, as rlapp does, could not be ended by its parent.
    """
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    for number, handler in earlier.items():
        _handlers_for_children.setdefault(number, signal.SIG_DFL if handler is None else handler)
    return earlier


def restore_signals(earlier: Mapping[int, Any]) -> None:
    for number, handler in earlier.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if _handlers_for_children.get(number) is handler:
            del _handlers_for_children[number]


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP take their course only when it is left."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    names, noted = ("SIGINT", "SIGTERM", "SIGHUP"), list[int]()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    earlier = handle_signals(dict.fromkeys(numbers, lambda number, _: noted.append(number)))
    try:
        yield
    finally:
        restore_signals(earlier)
        for number in dict.fromkeys(noted):
            signal.raise_signal(number)


def _hold_signals() -> None:
    """One that reached the child before its handlers were reset would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _handlers_for_children)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset_signals() -> None:
    if _handlers_for_children:
        signal.set_wakeup_fd(-1)
    while _handlers_for_children:
        signal.signal(*_handlers_for_children.popitem())
    _release_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_reset_signals
    )
