"""Training's instances of a batched environment, behind the same calls as an `EnvPool`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.core.metrics.info_numbers import InfoByRow, InfoTotals
from rlapp.envs.adapters.single import FAILURES, close_quietly
from rlapp.envs.checks.probe import Probe, same_instance_twice
from rlapp.envs.faults import explain
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.changes import Change, ChangeLog, repeat_call
from rlapp.envs.vector.layers import Reply, gather, make_call
from rlapp.envs.vector.restarts import Restarts
from rlapp.envs.vector.results import IDLE, restarted_step, stacked_specs
from rlapp.envs.vector.serial import Shard
from rlapp.errors import EnvError, UsageError
from rlapp.system.home_thread import HomeThread


class BatchPool:
    """As many instances as fill `num_envs` rows, stepped in this process.

    A batch has no general way to bring back one row, so a restore starts fresh episodes.
    """

    may_idle = True
    num_workers = 0

    def __init__(
        self,
        builder: EnvBuilder,
        found: Probe,
        num_envs: int,
        *,
        seed: int,
        stream: int = 0,
        restarts: Restarts | None = None,
    ) -> None:
        self.builder = builder
        self.description = found.description
        self.num_envs = num_envs
        self.restarts = restarts or Restarts()
        self.changes = ChangeLog()
        self.is_in_doubt = False
        self._warned: set[str] = set()  # Of the calls that could not be repeated.
        self._seeds = Shard(builder, seed, stream, range(num_envs))
        self._stacked = stacked_specs(self.description, num_envs)
        self._home = HomeThread.current()
        self._shims: list[Any] = []
        self._info = InfoByRow(num_envs)
        self._clock = 0  # Counts steps and starts, so that no seed is used twice.
        self._is_checked = False
        self._start()
        self.summary = self._shims[0].batch.kind

    def observe(self) -> list[np.ndarray]:
        batches = (shim.batch.current.arrays for shim in self._shims)
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        """As `EnvPool.step`. Where `terminated` is `IDLE`, only the next observation counts."""
        return self._home.call(self._step, actions)

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        return self._home.call(question, self._shims[0], *arguments)

    def call(self, call: EnvCall) -> list[Reply]:
        return gather(partial(make_call, shim, self.builder.name, call) for shim in self._shims)

    def keep(self, change: Change, at_start: bool) -> None:
        self.changes.add(change)
        if at_start:
            self._clock -= 1  # The same seeds again.
            self._start()

    def mark(self) -> None:
        """There is nothing to go back to."""

    drop_episodes = mark

    def snapshot(self, rewind: bool) -> dict[str, np.ndarray]:
        return {"clock": np.array(self._clock), **self.changes.snapshot()}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> list[bool]:
        is_changed = self.is_in_doubt or bool(self.changes)
        self.changes.restore(snapshot)
        if is_changed or self.changes:
            self.close()  # New instances are given just these changes.
        self.is_in_doubt = False
        self._clock = int(snapshot.get("clock", self._clock))
        self._start()
        return [True] * self.num_envs

    def take_info(self) -> InfoTotals:
        return self._info.take()

    def close(self) -> None:
        while self._shims:
            close_quietly(self._shims.pop())

    close_instances = close

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = [np.empty(shape, dtype) for shape, dtype in self._stacked]
        self._clock += 1
        try:
            for index, shim in enumerate(self._shims):
                rows = slice(index * shim.rows, (index + 1) * shim.rows)
                self._step_batch(shim.batch, rows, actions, arrays)
        except FAILURES as error:
            self._recover(error)
            self._start()
            return restarted_step(self.observe(), slice(None))
        return arrays

    def _step_batch(
        self, batch: Any, rows: slice, actions: Sequence[np.ndarray], arrays: list[np.ndarray]
    ) -> None:
        *pairs, outcomes = arrays
        active = batch.active.copy()
        batch.step([array[rows] for array in actions])
        outcomes[0, rows], outcomes[2, rows] = batch.reward, batch.truncated
        outcomes[1, rows] = np.where(active, batch.terminated, IDLE)
        outcomes[3, rows] = False
        outcomes[4, rows] = batch.logged_successes()
        self._info.add_step(rows, batch.numbers, active, batch.ended)
        for pair, final in zip(pairs, batch.final.arrays, strict=True):
            pair[1, rows] = final
        batch.go_on(self._seed(rows.start) if batch.ended.any() else 0)
        for pair, current in zip(pairs, batch.current.arrays, strict=True):
            pair[0, rows] = current

    def _start(self) -> None:
        """Every row starts an episode, in new instances if there are none."""
        self._info.forget_episodes()
        while True:
            self._clock += 1
            try:
                self._fill()
                for index, shim in enumerate(self._shims):
                    shim.batch.reset(self._seed(index * shim.rows))
            except UsageError:
                self.close()
                raise
            except FAILURES as error:
                self._recover(error)
            else:
                return

    def _fill(self) -> None:
        while (free := self.num_envs - sum(shim.rows for shim in self._shims)) > 0:
            shim: Any = self.builder.make(num_envs=free).unwrapped
            if any(shim.batch.env is other.batch.env for other in self._shims):
                raise same_instance_twice(self.builder)
            self._shims.append(shim)
            shim.batch.reset_options = self.builder.reset_options
            if shim.rows > free:
                raise UsageError(
                    f"{self.builder.name} comes in batches of {shim.rows}, and num_envs is "
                    f"{self.num_envs}. Make it a multiple."
                )
            if not self._is_checked and shim.check_resets():
                self._is_checked = True
                self.close()  # The check may have moved it on through its data.
            elif self.changes:
                shim.batch.reset(self._seed(self.num_envs - free))  # The calls may rely on one.
                for call in self.changes.standing():
                    repeat_call(shim, self.builder.name, call, self._warned)

    def _recover(self, error: BaseException) -> None:
        cause = str(error)
        if not isinstance(error, EnvError):
            cause = f"{self.builder.name} failed in training: {explain(error)}"
        self.close()
        if not self.restarts.spend(cause):
            raise EnvError(cause) from error

    def _seed(self, row: int) -> int:
        """Hashed, and with room above it, as a vector gives its rows the seeds that follow."""
        return self._seeds.episode_seed(row, self._clock) >> 1


def trains_as_batch(builder: EnvBuilder, found: Probe) -> bool:
    """Wrappers take one environment, so under them each row is a vector of its own."""
    return found.trains_as == "batch" and not builder.changes
