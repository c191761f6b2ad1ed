"""Training's instances of a batched environment, behind the same calls as an `EnvPool`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.core.info_numbers import InfoByRow, InfoTotals
from rlapp.envs.hosted.adapter import FAILURES, close_quietly
from rlapp.envs.hosted.changes import Change, ChangeLog, repeat_call
from rlapp.envs.hosted.faults import explain
from rlapp.envs.hosted.layers import Reply, gather, make_call
from rlapp.envs.hosted.probe import Probe, same_instance_twice
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.restarts import Restarts
from rlapp.envs.hosted.results import IDLE, restarted_step, stacked_specs
from rlapp.envs.hosted.serial import Shard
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
        recipe: EnvRecipe,
        found: Probe,
        num_envs: int,
        *,
        seed: int,
        stream: int = 0,
        restarts: Restarts | None = None,
    ) -> None:
        self.recipe = recipe
        self.description = found.description
        self.num_envs = num_envs
        self.restarts = restarts or Restarts()
        self.changes = ChangeLog()
        self.is_in_doubt = False
        self._warned: set[str] = set()  # Of the calls that could not be repeated.
        self._seeds = Shard(recipe, seed, stream, range(num_envs))
        self._stacked = stacked_specs(self.description, num_envs)
        self._home = HomeThread.current()
        self._views: list[Any] = []
        self._info = InfoByRow(num_envs)
        self._clock = 0  # Counts steps and starts, so that no seed is used twice.
        self._is_checked = False
        self._start()
        self.summary = self._views[0].batch.kind

    def observe(self) -> list[np.ndarray]:
        batches = (view.batch.current.arrays for view in self._views)
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        """As `EnvPool.step`. Where `terminated` is `IDLE`, only the next observation counts."""
        return self._home.call(self._step, actions)

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        return self._home.call(question, self._views[0], *arguments)

    def call(self, call: EnvCall) -> list[Reply]:
        return gather(partial(make_call, view, self.recipe.name, call) for view in self._views)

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
        while self._views:
            close_quietly(self._views.pop())

    close_instances = close

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = [np.empty(shape, dtype) for shape, dtype in self._stacked]
        self._clock += 1
        try:
            for index, view in enumerate(self._views):
                rows = slice(index * view.rows, (index + 1) * view.rows)
                self._step_batch(view.batch, rows, actions, arrays)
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
                for index, view in enumerate(self._views):
                    view.batch.reset(self._seed(index * view.rows))
            except UsageError:
                self.close()
                raise
            except FAILURES as error:
                self._recover(error)
            else:
                return

    def _fill(self) -> None:
        while (free := self.num_envs - sum(view.rows for view in self._views)) > 0:
            view: Any = self.recipe.make(num_envs=free).unwrapped
            if any(view.batch.env is other.batch.env for other in self._views):
                raise same_instance_twice(self.recipe)
            self._views.append(view)
            view.batch.reset_options = self.recipe.reset_options
            if view.rows > free:
                raise UsageError(
                    f"{self.recipe.name} comes in batches of {view.rows}, and num_envs is "
                    f"{self.num_envs}. Make it a multiple."
                )
            if not self._is_checked and view.check_resets():
                self._is_checked = True
                self.close()  # The check may have moved it on through its data.
            elif self.changes:
                view.batch.reset(self._seed(self.num_envs - free))  # The calls may rely on one.
                for call in self.changes.standing():
                    repeat_call(view, self.recipe.name, call, self._warned)

    def _recover(self, error: BaseException) -> None:
        cause = str(error)
        if not isinstance(error, EnvError):
            cause = f"{self.recipe.name} failed in training: {explain(error)}"
        self.close()
        if not self.restarts.spend(cause):
            raise EnvError(cause) from error

    def _seed(self, row: int) -> int:
        """Hashed, and with room above it, as a vector gives its rows the seeds that follow."""
        return self._seeds.episode_seed(row, self._clock) >> 1


def trains_as_batch(recipe: EnvRecipe, found: Probe) -> bool:
    """Wrappers take one environment, so under them each row is a vector of its own."""
    return found.trains_as == "batch" and not recipe.changes
