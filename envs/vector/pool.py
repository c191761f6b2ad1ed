"""A batch of Gymnasium environments, stepped in this process, in workers, or in both."""

import contextlib
import itertools
import logging
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.checks.probe import Probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.placement import plan_processes
from rlapp.envs.vector.changes import Change, ChangeLog
from rlapp.envs.vector.handles import Handle, LocalHandle, WorkerHandle, close_all
from rlapp.envs.vector.journal import Journal
from rlapp.envs.vector.layers import Reply, gather
from rlapp.envs.vector.restarts import Restarts
from rlapp.envs.vector.results import restarted_step, stacked_specs
from rlapp.envs.vector.serial import Shard, ShardError
from rlapp.errors import EnvError, RlappError
from rlapp.system.home_thread import HomeThread
from rlapp.system.processes import available_cores

logger = logging.getLogger(__name__)


class EnvPool:
    """`num_envs` environments that reset within the step.

    Each episode's seed depends only on `seed`, `stream`, the environment's index and the episode's
    number, so the results are the same however the environments are shared out. Workers start in
    the background: `observe` is the first to wait for them.
    """

    may_idle = False

    def __init__(
        self,
        builder: EnvBuilder,
        found: Probe,
        num_envs: int,
        *,
        seed: int,
        stream: int = 0,
        num_workers: int | Literal["auto"],
        timeout: float,
        cores: int | None = None,
        restarts: Restarts | None = None,
    ) -> None:
        self.builder = builder
        self.description = found.description
        self.num_envs = num_envs
        self.restarts = restarts or Restarts()
        self.changes = ChangeLog()
        self.is_in_doubt = False  # Whether instances may differ from `changes`, until a `restore`.
        self.handles: list[Handle] = []  # One for each shard. This process's comes first.
        self._rows: list[slice] = []  # Of each shard.
        self._whole = Shard(builder, seed, stream, range(num_envs))
        self._timeout = timeout
        self._home = HomeThread.current()
        self._stacked = stacked_specs(self.description, num_envs)
        self._behind: list[int] = []  # The shards that have yet to finish a step, after a restart.
        # The shards whose episodes failed to start. `observe` deals with them, so that by then
        # there is a run to save.
        self._unstarted: dict[int, EnvError] = {}
        self._is_broken = False  # Whether a step failed, and left the shards out of step.
        self._finalizer = weakref.finalize(self, close_all, self.handles)
        cores = cores or available_cores()
        if num_workers == "auto":
            workers, local = plan_processes(found.step_seconds, num_envs, cores)
        else:
            workers, local = min(num_workers, num_envs), num_workers == 0
        self._may_drop_workers, self._spin = num_workers == "auto" and workers > 0, workers < cores
        try:
            self._start(workers, local)
        except RlappError as error:
            self._step_here_instead(error)
        except BaseException:
            self.close()
            raise

    @property
    def num_workers(self) -> int:
        return sum(isinstance(handle, WorkerHandle) for handle in self.handles)

    @property
    def summary(self) -> str:
        workers = self.num_workers
        return "Gymnasium" + f", {workers} worker{'s' * (workers > 1)}" * (workers > 0)

    def observe(self) -> list[np.ndarray]:
        """The observations to act on, `[B, ...]` for each of `description.observation_fields`."""
        self._finish_starting()
        return [array.copy() for array in self._journal.observations]

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Steps every environment, given `[B, ...]` for each action leaf.

        Returns few new arrays, as TensorFlow takes about 10 microseconds to accept each. For each
        observation field, `[2, B, ...]` holds the next and the final observations. Last, float32
        `[5, B]` holds the fields of `results.OUTCOME`.

        If any `terminated` is `RESTARTED`, only the observations count, and the step is not over:
        the next call finishes it, by stepping the restarted environments alone.
        """
        if isinstance(self.handles[0], LocalHandle):
            # First: woken once the workers are busy, that thread may have to wait behind one.
            return self._home.call(self._step, actions)
        return self._step(actions)

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `question` with one instance, wherever that is."""
        return self.handles[0].call("ask", question, *arguments)

    def call(self, call: EnvCall) -> list[Reply]:
        """Between steps, makes a callback's call on every instance."""
        self.observe()  # Waits until the workers have started.
        for handle in self.handles:
            handle.send("call", call, isinstance(handle, WorkerHandle))
        return gather(handle.answer for handle in self.handles)

    def keep(self, change: Change, at_start: bool) -> None:
        """Notes what a call has changed. `at_start`, the episodes begin again under it."""
        journal = self._journal
        journal.note(change)
        if at_start:
            for shard, handle in enumerate(self.handles):
                handle.send("start_again")
                self._await_start(shard)
            journal.observations = self._gather_observations()
            for row, episode in enumerate(journal.episodes.tolist()):
                journal.begin(row, episode)
            self._drop_unstarted(journal)
        journal.mark()

    def mark(self) -> None:
        """Notes the moment that `snapshot(rewind=True)` goes back to."""
        self._journal.mark()

    def drop_episodes(self) -> None:
        """Snapshots have every environment start its next episode, as they do one that failed."""
        for row, episode in enumerate(self._journal.episodes.tolist()):
            self._journal.drop(row, episode)

    def snapshot(self, rewind: bool) -> dict[str, np.ndarray]:
        """The episodes as of the last whole step, or the last mark. Asks no environment."""
        return self._journal.snapshot(rewind)

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> list[bool]:
        """Replays a snapshot's episodes, and returns which had to be replaced by fresh ones."""
        is_changed = self.is_in_doubt or bool(self.changes)
        episodes = self._journal.read(snapshot)
        unstarted, self._unstarted = self._unstarted, {}
        for shard, rows in enumerate(self._rows):
            self.handles[shard].drain()
            # Only a new instance is known to be without the changes.
            if (is_changed or shard in unstarted) and not self.handles[shard].is_lost:
                with contextlib.suppress(EnvError):  # A worker that has died is replaced below.
                    self.handles[shard].call("close_shard")
            self._replace_if_lost(shard)
            self.handles[shard].send("restore", episodes[rows])
        skips, begun = [1] * self.num_envs, dict[int, int]()
        for shard, rows in enumerate(self._rows):
            try:
                skips[rows] = self.handles[shard].answer()
                self.handles[shard].fetch_results()
            except EnvError as error:
                if self.handles[shard].is_lost:
                    self._unstarted[shard] = error
                else:
                    known = [episode.number + 1 for episode in episodes[rows]]
                    begun |= self._recover(shard, error, known, whole=True)
        self._journal.restart(episodes, skips, self._gather_observations())
        self._drop_unstarted(self._journal)
        for row, episode in begun.items():
            self._journal.begin(row, episode)
        self._journal.mark()
        self._is_broken, self.is_in_doubt, self._behind = False, False, []
        return [skip > 0 for skip in skips]

    def lend(self) -> Handle:
        """The first shard's host, for other use of its instances until the next `restore`."""
        self.handles[0].drain()
        self._replace_if_lost(0)
        return self.handles[0]

    def close_instances(self) -> None:
        """Of a pool with one shard, until the next `restore`."""
        self.lend().call("close_shard")

    def take_info(self) -> InfoTotals:
        """What `info` has said since this was last called."""
        totals = InfoTotals()
        for handle in self.handles:
            with contextlib.suppress(EnvError):  # A worker that has died is found at its next step.
                totals.add(handle.call("take_info"))
        return totals

    def close(self) -> None:
        self._finalizer()

    def _start(self, workers: int, local: bool) -> None:
        parts = workers + local
        # Workers wake later than this process starts, so it takes the larger shard.
        edges = [math.ceil(part * self.num_envs / parts) for part in range(parts + 1)]
        self._rows = list(itertools.starmap(slice, itertools.pairwise(edges)))
        for shard, rows in enumerate(self._rows):
            self.handles.append(self._open(rows, in_worker=shard >= local))
            self.handles[shard].send("restart", dict.fromkeys(range(rows.stop - rows.start), 0))
        if local:
            self._await_start(0)

    def _open(self, rows: slice, in_worker: bool) -> Handle:
        whole = self._whole
        handle: Handle
        if in_worker:
            seed = whole.episode_seed(rows.start, -2)
            handle = WorkerHandle(self.builder, self._timeout, self._spin, seed)
        else:
            handle = LocalHandle(self.builder)
        handle.open_shard(self.description, whole.seed, whole.stream, whole.indices[rows])
        return handle

    def _await_start(self, shard: int) -> None:
        """Instances that cannot be made are refused here, unless there are restarts to try."""
        handle = self.handles[shard]
        try:
            handle.answer()
            handle.fetch_results()
        except EnvError as error:
            may_go_on = self.restarts.count < self.restarts.allowed
            if not (may_go_on or handle.is_lost or _is_from_resets(error)):
                raise
            self._unstarted[shard] = error
            if isinstance(error, ShardError):  # Its other episodes have started.
                handle.fetch_results()

    def _require_workers_of_use(self, shards: range) -> None:
        """Some resets may fail anywhere. Any other fault may come from being in a worker."""
        errors = [self._unstarted[shard] for shard in shards if shard in self._unstarted]
        failed = sum(len(error.faults) for error in errors if isinstance(error, ShardError))
        if errors and failed == self.num_envs - self._rows[shards[0]].start:
            raise errors[0]
        for error in itertools.filterfalse(_is_from_resets, errors):
            raise error

    def _drop_unstarted(self, journal: Journal) -> None:
        for shard, error in self._unstarted.items():
            known = journal.episodes[self._rows[shard]].tolist()
            for row, episode in _failed_episodes(error, known).items():
                journal.drop(self._rows[shard].start + row, episode)

    def _finish_starting(self) -> None:
        """Restarts the environments whose episodes failed to start, or raises their fault."""
        journal = self._journal
        for shard, error in list(self._unstarted.items()):
            try:
                begun = self._recover(shard, error, journal.episodes[self._rows[shard]].tolist())
            except EnvError as last:
                self._unstarted[shard] = last
                self._drop_unstarted(journal)
                raise
            del self._unstarted[shard]
            journal.observations = self._gather_observations()
            for row, episode in begun.items():
                journal.begin(row, episode)
            journal.mark()

    def _step_here_instead(self, error: RlappError) -> None:
        """Nobody asked for workers, so an environment that cannot run in one is no failure."""
        close_all(self.handles)
        self.handles.clear()
        self._unstarted.clear()
        if not self._may_drop_workers:
            raise error
        self._may_drop_workers = False
        self._start(workers=0, local=True)
        logger.info("Stepping the environments in this process, as workers failed: %s", error)

    @cached_property
    def _journal(self) -> Journal:
        """Made on first use, once the workers are ready."""
        in_workers = range(len(self.handles) - self.num_workers, len(self.handles))
        try:
            for shard in in_workers:
                self._await_start(shard)
            if self._may_drop_workers:
                self._require_workers_of_use(in_workers)
        except RlappError as error:
            self._step_here_instead(error)
        journal = Journal(self.description, self._gather_observations(), self.changes)
        self._drop_unstarted(journal)
        return journal

    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        journal = self._journal
        if self._is_broken:
            raise EnvError(f"{self.builder.name} failed earlier, and cannot be stepped on.")
        if self._unstarted:
            self._finish_starting()
        records, shards = journal.stage(actions), self._behind or range(len(self.handles))
        self._is_broken, failed = True, {}
        for shard in shards:
            self.handles[shard].send_step(records[self._rows[shard]])
        for shard in shards:
            try:
                self.handles[shard].await_step()
            except EnvError as error:
                failed[shard] = error
        arrays = self._restart_within_step(failed) if failed else self._finish_step()
        self._is_broken, self._behind = False, list(failed)
        return arrays

    def _finish_step(self) -> list[np.ndarray]:
        arrays, any_ended = [np.empty(shape, dtype) for shape, dtype in self._stacked], False
        for handle, rows in zip(self.handles, self._rows, strict=True):
            handle.results.copy_into(arrays, rows)
            any_ended |= handle.results.any_ended
        *pairs, (_, terminated, truncated, *_) = arrays
        ended = (terminated == 1) | (truncated == 1) if any_ended else None
        self._journal.commit([pair[0] for pair in pairs], ended)
        return arrays

    def _restart_within_step(self, failed: dict[int, EnvError]) -> list[np.ndarray]:
        journal, begun = self._journal, dict[int, int]()
        # One more than the journal knows of, since a worker may die in the reset after a step.
        known = {shard: (journal.episodes[self._rows[shard]] + 1).tolist() for shard in failed}
        try:
            for shard, error in failed.items():
                begun |= self._recover(shard, error, known[shard])
        except EnvError:
            for shard, error in failed.items():
                for row, episode in _failed_episodes(error, known[shard]).items():
                    journal.drop(self._rows[shard].start + row, episode)
            raise
        observations, rows = self.observe(), list(begun)
        for waiting, fresh in zip(observations, self._gather_observations(), strict=True):
            waiting[rows] = fresh[rows]
        journal.observations = observations
        for row, episode in begun.items():
            journal.begin(row, episode)
        return restarted_step(observations, rows)

    def _recover(
        self, shard: int, error: EnvError, known: list[int], whole: bool = False
    ) -> dict[int, int]:
        """Makes new instances while restarts are left. Returns the episode that each has begun.

        `known` holds the latest episode that each of the shard's environments may have been in.
        """
        rows, begun = self._rows[shard], dict[int, int]()
        known = known[: rows.stop - rows.start]
        while True:
            if not all(self.restarts.spend(cause) for cause in _causes(error)):
                raise error
            again = dict(enumerate(known)) if whole else {}
            again |= {row: episode + 1 for row, episode in _failed_episodes(error, known).items()}
            begun |= again
            known = [begun.get(row, episode) for row, episode in enumerate(known)]
            try:
                self._replace_if_lost(shard)
                self.handles[shard].call("restart", again, self.changes.standing())
                self.handles[shard].fetch_results()
            except EnvError as next_error:
                error, whole = next_error, False
            else:
                return {rows.start + row: episode for row, episode in begun.items()}

    def _replace_if_lost(self, shard: int) -> None:
        if self.handles[shard].is_lost:
            close_all([self.handles[shard]])
            self.handles[shard] = self._open(self._rows[shard], in_worker=True)

    def _gather_observations(self) -> list[np.ndarray]:
        shards = (handle.results.observations for handle in self.handles)
        return [np.concatenate(parts) for parts in zip(*shards, strict=True)]


def _failed_episodes(error: EnvError, known: list[int]) -> dict[int, int]:
    """By row. With a worker, all of its shard is lost."""
    if isinstance(error, ShardError):
        return {row: episode for row, (episode, _) in error.faults.items()}
    return dict(enumerate(known))


def _is_from_resets(error: EnvError) -> bool:
    return isinstance(error, ShardError) and error.is_from_resets


def _causes(error: EnvError) -> list[str]:
    return (
        [cause for _, cause in error.faults.values()]
        if isinstance(error, ShardError)
        else [str(error)]
    )
