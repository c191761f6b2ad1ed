"""The processes that hold a replica's instances: where they run, and how a fault is got past."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rlapp.core.env_call import EnvCall
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.placement import Placement
from rlapp.envs.vector.actor import ActorError, Seeds
from rlapp.envs.vector.handles import Handle, LocalHandle, WorkerHandle, close_all
from rlapp.envs.vector.restarts import Restarts
from rlapp.envs.vector.rollout import RolloutArrays
from rlapp.envs.vector.shared import SharedMemory
from rlapp.errors import EnvError, RlappError
from rlapp.policy.litert import Program
from rlapp.spaces.description import EnvDescription

logger = logging.getLogger(__name__)


class Actors:
    """Workers start in the background. An actor's fault waits in `faults` until `recover`."""

    def __init__(
        self,
        builder: EnvBuilder,
        description: EnvDescription,
        seeds: Seeds,
        shape: tuple[int, int],
        size: int | None,
        placement: Placement,
        timeout: float,
        restarts: Restarts,
    ) -> None:
        """`shape` is the steps and the rows of a rollout. `size` is as a `Vector` takes it."""
        self.handles: list[Handle] = []  # This process's comes first.
        self.rows: list[slice] = []  # Of each actor.
        self.faults: dict[int, EnvError] = {}
        self.size, self.count = size or 1, shape[1] // (size or 1)  # Of the instances.
        self.on_progress: Callable[[], None] = lambda: None  # Called after about every step.
        self.policy_memory, self._memory = SharedMemory(), SharedMemory()
        self.rollout = RolloutArrays(
            self._memory.allocate(RolloutArrays.specs(description, *shape))
        )
        self._builder, self._description, self._seeds, self._size = (
            builder,
            description,
            seeds,
            size,
        )
        self._placement, self._timeout, self._restarts = placement, timeout, restarts
        self._program_for: Callable[[int], Program | None] | None = None
        self._starting: Sequence[int] = ()
        try:
            try:
                self._start(placement)
            except RlappError as error:
                self._start_here_instead(error)
        except BaseException:
            self.close()
            raise

    @property
    def num_workers(self) -> int:
        return sum(isinstance(handle, WorkerHandle) for handle in self.handles)

    def wait_until_started(self) -> None:
        starting, self._starting = self._starting, ()
        try:
            for actor in starting:
                self.await_start(actor)
            if starting and self._placement.is_optional:
                self._require_workers_of_use(starting)
        except RlappError as error:
            self._start_here_instead(error)

    def load_policy(self, program_for: Callable[[int], Program | None]) -> bool:
        """Gives each actor the program for its number of rows. Returns whether there is one."""
        programs = [program_for(rows.stop - rows.start) for rows in self.rows]
        if all(programs):
            self.wait_until_started()
            self._program_for = program_for
            for actor in range(len(self.handles)):
                self._send_policy(actor)
        return all(programs)

    def await_start(self, actor: int) -> None:
        """Instances that cannot be made are refused here, unless there are restarts to try."""
        try:
            self.handles[actor].answer()
        except EnvError as error:
            may_go_on = self._restarts.count < self._restarts.allowed
            if not (may_go_on or self.handles[actor].is_lost or _is_from_resets(error)):
                raise
            self.faults[actor] = error

    def await_answers(self, actors: Iterable[int]) -> None:
        for actor in actors:
            try:
                self.handles[actor].answer()
            except EnvError as error:
                self.faults[actor] = error

    def instances_of(self, actor: int) -> range:
        return range(self.rows[actor].start // self.size, self.rows[actor].stop // self.size)

    def failed(self, actor: int) -> list[int]:
        """The instances that its fault concerns. With a worker, all of its own are lost."""
        error, own = self.faults[actor], self.instances_of(actor)
        return [own[index] for index in error.causes] if isinstance(error, ActorError) else [*own]

    def recover(self, actor: int, calls: Sequence[EnvCall], t: int) -> list[int]:
        """Makes new instances while restarts are left, or raises. Returns those that are new."""
        new, first = list[int](), self.instances_of(actor).start
        while error := self.faults.get(actor):
            causes = error.causes.values() if isinstance(error, ActorError) else [str(error)]
            if not all(map(self._restarts.spend, causes)):
                raise error
            failed = self.failed(actor)
            new += failed
            self.rollout.episodes[:: self.size][failed] += 1
            del self.faults[actor]
            self.replace_if_lost(actor)
            self.handles[actor].send("actor.restart", [x - first for x in failed], calls, t)
            self.await_answers([actor])
        return sorted(set(new))

    def replace_if_lost(self, actor: int) -> None:
        if self.handles[actor].is_lost:
            close_all([self.handles[actor]])
            self.handles[actor] = self._open(self.rows[actor], in_worker=True)
            self._send_policy(actor)

    def call_all(self, *call: Any) -> list[Any]:
        """A worker that has died gives no answer, and is found at its next step."""
        answers = []
        for handle in self.handles:
            with contextlib.suppress(EnvError):
                answers.append(handle.call(*call))
        return answers

    def close(self) -> None:
        self.rollout.limit[0] = 0
        close_all(self.handles)
        self.handles.clear()
        self._memory.close()
        self.policy_memory.close()

    def _start(self, placement: Placement) -> None:
        local = placement.local
        parts = min(placement.workers + local, self.count)
        # Workers wake later than this process starts, so it takes the larger share.
        edges = [math.ceil(part * self.count / parts) * self.size for part in range(parts + 1)]
        self.rows = list(itertools.starmap(slice, itertools.pairwise(edges)))
        for actor, rows in enumerate(self.rows):
            self.handles.append(self._open(rows, in_worker=actor >= local))
            self.handles[actor].send("actor.restart", range(len(self.instances_of(actor))), (), -1)
        self._starting = range(local, parts)
        if local:
            self.await_start(0)

    def _open(self, rows: slice, in_worker: bool) -> Handle:
        handle: Handle
        if in_worker:
            handle = WorkerHandle(
                self._builder,
                self._timeout,
                self._report_progress,
                spin=self._placement.may_spin,
                seed=self._seeds.of(rows.start, -2),
                inherits=self._memory.descriptors + self.policy_memory.descriptors,
            )
        else:
            handle = LocalHandle(self._builder, self._report_progress)
        handle.prepare("open_actor", self._description, self._seeds, rows, self._size, self._memory)
        return handle

    def _report_progress(self) -> None:
        self.on_progress()

    def _send_policy(self, actor: int) -> None:
        if self._program_for:
            program = self._program_for(self.rows[actor].stop - self.rows[actor].start)
            self.handles[actor].prepare("actor.load_policy", program, self.policy_memory)

    def _require_workers_of_use(self, actors: Sequence[int]) -> None:
        """Some resets may fail anywhere. Any other fault may come from being in a worker."""
        faults = {actor: self.faults[actor] for actor in actors if actor in self.faults}
        in_workers = self.count - self.instances_of(actors[0]).start
        have_all_failed = sum(len(self.failed(actor)) for actor in faults) == in_workers
        for error in faults.values():
            if have_all_failed or not _is_from_resets(error):
                raise error

    def _start_here_instead(self, error: RlappError) -> None:
        """Nobody asked for workers, so an environment that cannot run in one is no failure."""
        if not (self._placement.is_optional and self._placement.workers):
            raise error
        close_all(self.handles)
        self.handles.clear()
        self.faults.clear()
        self._placement = Placement(0, True)
        self._start(self._placement)
        logger.info("Stepping the environments in this process, as workers failed: %s", error)


def _is_from_resets(error: EnvError) -> bool:
    return isinstance(error, ActorError) and error.is_from_resets
