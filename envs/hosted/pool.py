"""A batch of Gymnasium environments, stepped in this process, in workers, or in both."""

import itertools
import logging
import math
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from rlapp.core.spaces import EnvDescription
from rlapp.envs.hosted.journal import Journal
from rlapp.envs.hosted.pickling import pack
from rlapp.envs.hosted.probe import IGNORES_SEED, Probe, probe
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.remote import Worker
from rlapp.envs.hosted.results import Results, stacked_specs
from rlapp.envs.hosted.serial import SerialEnvs, Shard
from rlapp.errors import EnvError, RlappError
from rlapp.system.processes import available_cores
from rlapp.system.user_imports import announce_import

logger = logging.getLogger(__name__)

_WORKER_SECONDS = 25e-6  # What each worker adds to a step of the batch.
_LEAST_GAIN = 150e-6  # Workers must save this much of a step to repay their start and memory.
_SLOW_SECONDS = 10e-3  # Beside a step this long, keeping all environments in workers is free.


def quick_check(recipe: EnvRecipe, in_worker: bool, timeout: float = 300.0) -> Probe:
    """Probes the environment here, or where its crash or hang cannot take this process along."""
    if not in_worker:
        return probe(recipe)
    packed = pack(recipe)
    worker = Worker(recipe.name, timeout, spin=False)
    try:
        worker.call("load", packed, None)
        return _loaded(worker)
    finally:
        _close([], [worker])


def plan_processes(step_seconds: float, num_envs: int, cores: int) -> tuple[int, bool]:
    """The quickest number of workers, and whether this process steps a shard beside them."""

    def seconds(processes: int) -> float:
        return step_seconds * math.ceil(num_envs / processes) + _WORKER_SECONDS * (processes - 1)

    processes = min(range(1, min(cores, num_envs) + 1), key=seconds)
    if seconds(1) - seconds(processes) < _LEAST_GAIN:
        return 0, True
    if seconds(processes) > _SLOW_SECONDS:
        return processes, False
    return processes - 1, True


class EnvPool:
    """`num_envs` environments that reset within the step.

    Each episode's seed depends only on `seed`, `stream`, the environment's index and the episode's
    number, so the results are the same however the environments are shared out. Workers start in
    the background: `description` and `observe` are the first to wait for them.
    """

    def __init__(
        self,
        recipe: EnvRecipe,
        num_envs: int,
        *,
        seed: int,
        stream: int = 0,
        num_workers: int | Literal["auto"],
        timeout: float,
        cores: int | None = None,
        found: Probe | None = None,
    ) -> None:
        """`found` is the result of the quick check, if that has been made."""
        self.num_envs = num_envs
        self._whole = Shard(recipe, seed, stream, range(num_envs))
        self._automatic = num_workers == "auto"
        self._local: list[SerialEnvs] = []  # This process's shard, if it has one. It comes first.
        self._workers: list[Worker] = []
        self._worker_slices: list[slice] = []
        self._in_step = False  # Stays True if a step fails, which leaves the shards out of step.
        self._finalizer = weakref.finalize(self, _close, self._local, self._workers)
        self._found = found or (probe(recipe) if num_workers in ("auto", 0) else None)
        cores = cores or available_cores()
        if num_workers == "auto":
            assert self._found is not None
            workers, local = plan_processes(self._found.step_seconds, num_envs, cores)
        else:
            workers, local = min(num_workers, num_envs), num_workers == 0
        try:
            self._start(workers, local, timeout, spin=workers < cores)
        except RlappError as error:
            self._step_here_instead(error)
        except BaseException:
            self.close()
            raise

    @property
    def num_workers(self) -> int:
        return len(self._workers)

    @cached_property
    def description(self) -> EnvDescription:
        try:
            found = self._found or _loaded(self._workers[0])
        except RlappError:
            self.close()
            raise
        if not found.repeatable:
            logger.warning(
                "%s starts differently from the same seed, so this run cannot be repeated or "
                "resumed exactly. %s",
                self._whole.recipe.name,
                IGNORES_SEED,
            )
        return found.description

    def observe(self) -> list[np.ndarray]:
        """The observations to act on, `[B, ...]` for each of `description.observation_fields`."""
        return [array.copy() for array in self._journal.observations]

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Steps every environment, given `[B, ...]` for each action leaf.

        Returns few new arrays, as TensorFlow takes about 10 microseconds to accept each. For each
        observation field, `[2, B, ...]` holds the next and the final observations. Last, float32
        `[4, B]` holds reward, terminated, truncated and success.
        """
        journal = self._journal
        if self._in_step:
            raise EnvError(f"{self._whole.recipe.name} failed earlier, and cannot be stepped on.")
        records = journal.stage(actions)
        self._in_step = True
        for worker, rows in zip(self._workers, self._worker_slices, strict=True):
            worker.step(records[rows].tobytes())
        for envs in self._local:
            count = len(envs.shard.indices)
            envs.step([records[name][:count] for name in self._action_names])
        for worker, results in zip(self._workers, self._mirrors, strict=True):
            worker.answer(results)

        arrays = [np.empty(shape, dtype) for shape, dtype in self._stacked]
        for results, rows in zip(self._results, self._result_rows, strict=True):
            results.copy_into(arrays, rows)
        *pairs, (_, terminated, truncated, _) = arrays
        any_ended = any(results.any_ended for results in self._results)
        ended = terminated + truncated > 0 if any_ended else None
        journal.commit([pair[0] for pair in pairs], ended)
        self._in_step = False
        return arrays

    def mark(self) -> None:
        """Notes the moment that `snapshot(rewind=True)` goes back to."""
        self._journal.mark()

    def snapshot(self, rewind: bool) -> dict[str, np.ndarray]:
        """The episodes as of the last whole step, or the last mark. Asks no environment."""
        return self._journal.snapshot(rewind)

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> list[bool]:
        """Replays a snapshot's episodes, and returns which had to be replaced by fresh ones."""
        episodes = self._journal.read(snapshot)
        for worker, rows in zip(self._workers, self._worker_slices, strict=True):
            worker.drain()
            worker.call("restore", episodes[rows])
        fresh = []
        for envs in self._local:
            fresh += envs.restore(episodes[: len(envs.shard.indices)])
        for worker, results in zip(self._workers, self._mirrors, strict=True):
            flags, results.without_finals[:] = worker.answer()
            fresh += flags
        self._journal.restart(episodes, fresh, self._gather_observations())
        self._in_step = False
        return fresh

    def close(self) -> None:
        self._finalizer()

    def _start(self, workers: int, local: bool, timeout: float, spin: bool) -> None:
        whole, parts = self._whole, workers + local
        # Workers wake later than this process starts, so it takes the larger shard.
        edges = [math.ceil(part * self.num_envs / parts) for part in range(parts + 1)]
        slices = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._worker_slices = slices[local:]
        packed = pack(whole.recipe) if workers else b""
        self._workers += (Worker(whole.recipe.name, timeout, spin) for _ in range(workers))
        for worker, rows in zip(self._workers, self._worker_slices, strict=True):
            worker.call("load", packed, self._found)
            worker.call("open", whole.seed, whole.stream, whole.indices[rows])
        if local:
            shard = Shard(whole.recipe, whole.seed, whole.stream, whole.indices[slices[0]])
            self._local.append(SerialEnvs(shard, self.description))

    def _step_here_instead(self, error: RlappError) -> None:
        """Nobody asked for workers, so an environment that cannot run in one is no failure."""
        _close(self._local, self._workers)
        if not (self._automatic and self._worker_slices):
            raise error
        self._worker_slices = []
        self._local.append(SerialEnvs(self._whole, self.description))
        logger.info("Stepping the environments in this process, as workers failed: %s", error)

    @cached_property
    def _journal(self) -> Journal:
        """Made on first use, once the workers are ready."""
        description = self.description
        self._mirrors: list[Results] = []  # Where each worker's results arrive.
        try:
            for worker, rows in zip(self._workers, self._worker_slices, strict=True):
                if self._found is not None or worker is not self._workers[0]:
                    worker.answer()
                self._mirrors.append(Results(description, rows.stop - rows.start))
                self._mirrors[-1].without_finals[:] = worker.answer()
                worker.started()
        except RlappError as error:
            self._mirrors.clear()
            self._step_here_instead(error)
        self._results = [envs.results for envs in self._local] + self._mirrors
        self._result_rows = [slice(len(envs.shard.indices)) for envs in self._local]
        self._result_rows += self._worker_slices
        self._stacked = stacked_specs(description, self.num_envs)
        self._action_names = [leaf.name for leaf in description.actions.leaves]
        return Journal(description, self._gather_observations())

    def _gather_observations(self) -> list[np.ndarray]:
        shards = (results.observations for results in self._results)
        return [np.concatenate(parts) for parts in zip(*shards, strict=True)]


def _loaded(worker: Worker) -> Probe:
    """The answer to `load`."""
    found, imported = worker.answer()
    for name, file in imported.items():
        announce_import(name, file)
    return found


def _close(local: list[SerialEnvs], workers: list[Worker]) -> None:
    for worker in workers:
        worker.hang_up()
    while local:
        local.pop().close()
    while workers:
        workers.pop().end()
