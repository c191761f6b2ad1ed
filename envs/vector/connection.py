"""Messages between a worker and the process that started it."""

import os
import socket
import time
from multiprocessing.connection import Connection

_SPIN_SECONDS = 1e-3
_give_way = getattr(os, "sched_yield", lambda: None)


class Channel:
    """With `spin`, it polls briefly before it sleeps, as waking can take longer than a step."""

    def __init__(self, end: socket.socket, spin: bool) -> None:
        end.setblocking(True)
        if end.family == socket.AF_INET:  # Windows has no other kind of socket pair.
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = Connection(end.detach())
        self._may_spin = self._spin = spin
        self.send, self.close = self._connection.send_bytes, self._connection.close

    def receive(self, timeout: float | None) -> bytes:
        """Raises `EOFError` or `OSError` if the other end is gone, `TimeoutError` if silent."""
        until = time.perf_counter() + _SPIN_SECONDS
        while self._spin and time.perf_counter() < until and not self._connection.poll():
            _give_way()
        if not self._connection.poll(timeout):
            raise TimeoutError
        # After a long wait the next is likely long too, and spinning would only waste the core.
        self._spin = self._may_spin and time.perf_counter() < until
        return self._connection.recv_bytes()
