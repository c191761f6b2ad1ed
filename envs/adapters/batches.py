"""Vectors or a team as one instance that fills many rows."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rlapp.core.metrics.info_numbers import InfoByRow, InfoTotals
from rlapp.envs.adapters.batch import BatchShim
from rlapp.envs.adapters.rows import Rows
from rlapp.envs.adapters.single import FAILURES, WATCHED_STEPS, close_quietly
from rlapp.envs.faults import ResetError, explain, same_instance_twice
from rlapp.envs.global_randomness import OwnRandomness
from rlapp.errors import EnvError, UsageError


class BatchAdapter:
    """See `Adapter`. A vector of a fixed size is made as often as it takes to fill the rows."""

    def __init__(self, make: Callable[[int], BatchShim], name: str, count: int, seed: int) -> None:
        """`make` is given the number of rows that are still free."""
        self.name = name
        self.envs: list[BatchShim] = []
        self.totals = InfoTotals()
        self.randomness = OwnRandomness()
        self._count = count
        self._info = InfoByRow(count)
        self._watched_steps = WATCHED_STEPS
        try:
            with self._blamed(EnvError), self.randomness.seeded(seed):
                self._add(make(count))
                if self.envs[0].check_resets():
                    self.close()  # The check may have moved it on through its data.
                while (free := count - sum(env.rows for env in self.envs)) > 0:
                    self._add(make(free))
        except BaseException:
            self.close()
            raise

    def reset_into(self, rows: Rows, row: int, seed: int) -> None:
        self._info.forget_episodes()
        with self._blamed(ResetError), self.randomness.seeded(seed):
            for batch, _, own_seed in self._parts(seed):
                batch.state = rows.state[row].copy() if rows.state.size else None
                batch.reset(own_seed)
        self._write(rows, row, "current")

    def step_into(self, rows: Rows, row: int, action: Sequence[np.ndarray]) -> bool:
        """`action` holds `[rows, ...]` for each leaf."""
        self._watched_steps = max(self._watched_steps - 1, 0)
        with self._blamed(EnvError), self._own_randomness():
            for batch, own, _ in self._parts():
                active, outcomes = batch.active.copy(), rows.outcomes[row:][own]
                batch.step([array[own] for array in action])
                outcomes["reward"], outcomes["success"] = batch.reward, batch.logged_successes()
                outcomes["terminated"], outcomes["truncated"] = batch.terminated, batch.truncated
                outcomes["idle"], outcomes["waits"] = ~batch.completed, ~active
                self._info.add_step(self.totals, own, batch.numbers, active, batch.ended)
                for column, key in enumerate(rows.info_keys):
                    rows.numbers[row:][own, column] = batch.numbers.get(key, np.nan)
        self._write(rows, row, "final")
        return True  # Only the batches know which of their rows go on.

    def autoreset_into(self, rows: Rows, row: int, seed: int) -> None:
        with self._blamed(EnvError), self._own_randomness():
            for batch, _, own_seed in self._parts(seed):
                batch.go_on(own_seed)
        self._write(rows, row, "current")

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        with self._blamed(EnvError):
            return question(self.envs[0], *arguments)

    def fault(self, cause: str, kind: type[EnvError] = EnvError) -> EnvError:
        return kind(f"{self.name} failed in training: {cause}")

    def close(self, warn: bool = True) -> bool:
        errors = [close_quietly(self.envs.pop()) for _ in range(len(self.envs))]
        return not any(errors)

    def _add(self, env: BatchShim) -> None:
        if any(env.batch.env is other.batch.env for other in self.envs):
            raise same_instance_twice(self.name)
        self.envs.append(env)
        if sum(each.rows for each in self.envs) > self._count:
            raise UsageError(
                f"{self.name} comes in batches of {env.rows}, and num_envs is {self._count}. "
                "Make it a multiple."
            )

    def _parts(self, seed: int = 0) -> Iterator[tuple[Any, slice, int]]:
        """Each batch, its rows, and a seed with room above: a vector's rows take those after it."""
        for index, env in enumerate(self.envs):
            own = slice(index * env.rows, (index + 1) * env.rows)
            yield env.batch, own, (seed + index * 0x9E3779B1) % 2**30

    def _write(self, rows: Rows, row: int, which: str) -> None:
        for batch, own, _ in self._parts():
            for array, source in zip(rows.arrays, getattr(batch, which).arrays, strict=True):
                array[row:][own] = source
            if batch.state is not None:
                rows.state[row:][own] = batch.state

    def _own_randomness(self) -> contextlib.AbstractContextManager[None]:
        is_needed = self._watched_steps or self.randomness.is_used
        return self.randomness if is_needed else contextlib.nullcontext()

    @contextlib.contextmanager
    def _blamed(self, kind: type[EnvError]) -> Iterator[None]:
        try:
            yield
        except (UsageError, EnvError):
            raise
        except FAILURES as error:
            raise self.fault(explain(error), kind) from error
