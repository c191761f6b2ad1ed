"""One way to call a `Host`, whether it is in this process or in a worker."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.make.pickling import pack
from rlapp.envs.vector.host import Host
from rlapp.envs.vector.remote import Worker
from rlapp.envs.vector.results import Results
from rlapp.spaces.description import EnvDescription
from rlapp.system.home_thread import HomeThread


class LocalHandle:
    """A call is carried out when its answer is asked for, and on the thread that made this."""

    is_lost = False

    def __init__(self, builder: EnvBuilder) -> None:
        self._host = Host(builder)
        self._home = HomeThread.current()
        self._calls: deque[tuple[Any, ...]] = deque()

    def send(self, method: str, *arguments: Any) -> None:
        self._calls.append((getattr(self._host, method), *arguments))

    def answer(self) -> Any:
        return self._home.call(*self._calls.popleft())

    def call(self, method: str, *arguments: Any) -> Any:
        return self._home.call(getattr(self._host, method), *arguments)

    def open_shard(self, description: EnvDescription, seed: int, stream: int, rows: range) -> None:
        self.call("open_shard", description, seed, stream, rows)
        self.results: Results = self._host.training.results

    def send_step(self, records: np.ndarray) -> None:
        actions = [records[name] for name in records.dtype.names or ()]
        self._calls.append((self._host.training.step, actions))

    await_step = answer

    def fetch_results(self) -> None:
        """They are here already."""

    def drain(self) -> None:
        self._calls.clear()

    def hang_up(self) -> None:
        self._host.close()

    def end(self) -> None:
        """`hang_up` has done it all."""


class WorkerHandle:
    """Calls are carried out as soon as they are sent, and answered in order."""

    def __init__(
        self, builder: EnvBuilder, timeout: float, spin: bool = False, seed: int = 0
    ) -> None:
        packed = pack(builder)
        self._worker = Worker(builder.name, timeout, spin)
        self._worker.call("load", packed, seed)
        self._unheard = 1  # Answers that matter only if they are errors.

    @property
    def is_lost(self) -> bool:
        return self._worker.is_lost

    def send(self, method: str, *arguments: Any) -> None:
        self._worker.call(method, *arguments)

    def answer(self) -> Any:
        while self._unheard:
            self._unheard -= 1
            self._worker.answer()
        try:
            return self._worker.answer()
        finally:
            self._worker.started()

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.answer()

    def open_shard(self, description: EnvDescription, seed: int, stream: int, rows: range) -> None:
        self.send("open_shard", description, seed, stream, rows)
        self._unheard += 1
        self.results = Results(description, len(rows))  # Where the worker's arrive.

    def send_step(self, records: np.ndarray) -> None:
        self._worker.step(records.tobytes())

    def await_step(self) -> None:
        self._worker.answer(self.results)

    def fetch_results(self) -> None:
        self.results.without_finals[:] = self.call("results")

    def drain(self) -> None:
        self._worker.drain()

    def hang_up(self) -> None:
        self._worker.hang_up()

    def end(self) -> None:
        self._worker.end()


Handle = LocalHandle | WorkerHandle


def close_all(handles: Sequence[Handle]) -> None:
    """Workers close their instances side by side."""
    for handle in reversed(handles):
        handle.hang_up()
    for handle in handles:
        handle.end()
