"""Tagged messages over a socket, between a pool and one of its workers.

A step's arrays travel as raw bytes in the message that announces them. That takes no more system
calls than signalling over shared memory would, and leaves nothing to clean up after a kill.
"""

import contextlib
import enum
import os
import selectors
import socket
import struct
import time

_HEADER = struct.Struct("<BQ")  # The tag, and the size of what follows.
_SPIN_SECONDS = 1e-3
_BUFFER_BYTES = 4 * 2**20  # Lets a worker hand over a batch of images while the pool is busy.
_give_way = getattr(os, "sched_yield", lambda: None)


class Tag(enum.IntEnum):
    CALL = 0  # A pickled method name and its arguments.
    STEP = 1  # Action records.
    RETURN = 2  # The pickled result of a call.
    RESULTS = 3  # The bytes of `Results`.
    ERROR = 4  # A pickled `RlappError`.
    PROGRESS = 5  # Nothing: a long call is not hung.


class Channel:
    """Raises `EOFError` or `OSError` if the other end is gone, `TimeoutError` if it is silent.

    With `spin`, it polls briefly before it sleeps, as waking can take longer than a step.
    """

    def __init__(self, connection: socket.socket, timeout: float | None, spin: bool) -> None:
        self._socket = connection
        self.timeout = timeout
        self._may_spin = self._spin = spin
        self._header = memoryview(bytearray(_HEADER.size))
        connection.setblocking(False)
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        if connection.family == socket.AF_INET:  # Windows has no other kind of socket pair.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, tag: Tag, payload: bytes | memoryview = b"") -> None:
        rest = memoryview(_HEADER.pack(tag, len(payload)) + payload)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                self._sleep_until(selectors.EVENT_WRITE)

    def receive_header(self) -> tuple[int, int]:
        """The next message's tag and size. Its payload must be received next."""
        began = time.perf_counter()
        self.receive_into(self._header, began + _SPIN_SECONDS if self._spin else 0.0)
        # After a long wait the next is likely long too, and spinning would only waste the core.
        self._spin = self._may_spin and time.perf_counter() - began < _SPIN_SECONDS
        return _HEADER.unpack(self._header)

    def receive_into(self, buffer: memoryview, spin_until: float = 0.0) -> None:
        while buffer:
            try:
                count = self._socket.recv_into(buffer)
            except BlockingIOError:
                if time.perf_counter() < spin_until:
                    _give_way()
                else:
                    self._sleep_until(selectors.EVENT_READ)
                continue
            if not count:
                raise EOFError
            buffer = buffer[count:]

    def receive(self, size: int) -> bytearray:
        payload = bytearray(size)
        self.receive_into(memoryview(payload))
        return payload

    def close(self) -> None:
        self._socket.close()

    def _sleep_until(self, event: int) -> None:
        with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
            selector.register(self._socket, event)
            if not selector.select(self.timeout):
                raise TimeoutError
