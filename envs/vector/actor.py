"""An actor: some environments, a copy of the policy, and the loop that collects a rollout."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.adapters.single import RESET_TRIES
from rlapp.envs.faults import ResetError, briefly
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.history import Episode
from rlapp.envs.vector.rollout import RolloutArrays, RolloutPolicy, group
from rlapp.envs.vector.shared import SharedMemory
from rlapp.envs.vector.vector import Vector
from rlapp.errors import EnvError
from rlapp.policy.litert import LiteFunction, Program
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.observations import digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seeds:
    seed: int
    stream: int  # Each replica has its own.

    def of(self, row: int, episode: int) -> int:
        """A reset seed that is unrelated to any other, and fits a C `int`."""
        key = f"{self.seed} {self.stream} {row} {episode}".encode()
        return int.from_bytes(hashlib.blake2b(key, digest_size=4).digest()) >> 1


class ActorError(EnvError):
    """Some of an actor's instances failed. The message is that of the first."""

    causes: dict[int, str]  # By instance.
    is_from_resets: bool  # Whether each was made, and only its episode failed to start.


class Actor:
    """Fills its `rows` of the rollout. It holds no instance until `restart` makes them."""

    def __init__(
        self,
        builder: EnvBuilder,
        on_progress: Callable[[], None],
        description: EnvDescription,
        seeds: Seeds,
        rows: slice,
        size: int | None,
        memory: SharedMemory,
    ) -> None:
        """`size` is as a `Vector` takes it."""
        self._indices = range((rows.stop - rows.start) // (size or 1))
        self.vector = Vector(description, len(self._indices), size, on_progress)
        self._make: Callable[[int], Any] = (
            partial(builder.open_batches, size) if size else partial(builder.open, description)
        )
        self._seeds, self._rows = seeds, rows
        self._rollout = RolloutArrays(memory.arrays(), rows)
        self._episodes = self._rollout.episodes[:: size or 1]
        self._outcome_bytes = self._rollout.outcomes.view(np.uint8)  # Quicker to copy than records.
        self._totals = InfoTotals()
        self._policy: RolloutPolicy | None = None
        self._behind: list[int] = []  # The instances that failed in the step which the others took.

    def load_policy(self, program: Program, memory: SharedMemory) -> None:
        """Without one, the trainer decides each step."""
        arrays, self._function = memory.arrays(), LiteFunction(program)
        self._parameters = group(arrays, "parameters")
        act = self._function.for_rows(len(self._rollout.clocks))
        self._policy = RolloutPolicy(act, program.first_carry, self._rollout, arrays, self._rows)

    def collect(self) -> None:
        """Steps up to the rollout's limit. After an `ActorError` and a `restart`, it goes on."""
        rollout, policy = self._rollout, self._policy
        if policy:
            self._function.set_parameters(self._parameters)
        t = int(rollout.clocks[0])
        while t < rollout.limit[0]:
            if policy:
                policy(t)
            began = time.perf_counter()
            self._step(t)
            rollout.seconds[0] += time.perf_counter() - began
            rollout.clocks[0] = t = t + 1

    def restart(self, indices: Sequence[int], calls: Sequence[EnvCall], t: int) -> None:
        """Gives these a new instance, `calls`, and their episode, to act on at step `t`."""
        for index in indices:
            self.vector.discard(index)
        for index in indices:
            self._start_anew(index, calls)
        self._publish(t, indices)

    def start_again(self) -> None:
        """Resets each instance to the start of the episode that it is in."""
        for index in self._indices:
            self._start(index)
        self._publish(-1, self._indices)

    def restore(self, episodes: Sequence[Episode]) -> None:
        """Replays each instance's episode, or else starts the next that can be started."""
        vector, self._behind, counted = self.vector, [], self.take_info()
        for index in set(self._indices) - set(vector.instances):
            self._open(index)
        self._publish(-1, ())
        for index, episode in enumerate(episodes):
            if not self._replay(index, episode):
                self._episodes[index] = episode.number + 1
                self._start(index)
        passed_over = []
        for _ in range(RESET_TRIES):
            vector.check()
            for index in list(vector.faults):
                passed_over.append(vector.faults.pop(index))
                vector.discard(index)
                self._episodes[index] += 1
                self._start_anew(index, episodes[index].calls)
        self._count_in(counted)  # The replayed steps have been counted before.
        self._publish(-1, self._indices)
        for fault in passed_over:
            logger.warning("Going on with the next episode, as %s", briefly(fault))

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        return self.vector.instances[0].ask(question, *arguments)

    def take_info(self) -> InfoTotals:
        """What `info` has said since this was last called."""
        totals = self._totals
        self._count_in(InfoTotals())
        return totals

    def _step(self, t: int) -> None:
        rollout, vector, retried = self._rollout, self.vector, self._behind
        current = vector.rows.recorded
        ended = vector.step([array[t] for array in rollout.actions], retried or self._indices)
        rows = self._rows_of(retried) if retried else slice(None)
        for finals, array in zip(rollout.finals, current, strict=False):
            finals[t, rows] = array[rows]
        if ended:
            for index in ended:
                self._episodes[index] += 1
                vector.autoreset(index, self._seed(index, self._episodes[index]))
            vector.check()
        self._outcome_bytes[t] = vector.rows.outcome_bytes
        for observations, array in zip(rollout.observations, current, strict=False):
            observations[t + 1] = array
        if retried or vector.faults:
            self._behind = list(vector.faults)
        if vector.faults:
            rollout.limit[0] = min(rollout.limit[0], t + 1)  # The others need not go far in vain.
            self._raise_faults()

    def _open(self, index: int) -> None:
        self.vector.open(index, partial(self._make, self._seed(index, -1)))
        self._count_in(self._totals)

    def _start(self, index: int) -> None:
        self.vector.reset(index, self._seed(index, self._episodes[index]))

    def _start_anew(self, index: int, calls: Sequence[EnvCall]) -> None:
        self._open(index)
        if index in self.vector.instances:
            self._prepare(index, calls)
            self._start(index)

    def _prepare(self, index: int, calls: Sequence[EnvCall]) -> None:
        """The calls were made on an instance that had been reset, and may rely on that."""
        if calls:
            self._start(index)
            self.vector.faults.pop(index, None)  # The reset that counts comes after the calls.
            self.vector.repeat(index, calls)

    def _replay(self, index: int, episode: Episode) -> bool:
        """However it goes, the instance is given all of the episode's calls."""
        self._episodes[index] = episode.number + (episode.actions is None)
        self._prepare(index, episode.calls_before)
        waiting = deque(episode.calls_within)
        is_back = episode.actions is not None and self._repeat_steps(index, episode, waiting)
        self.vector.faults.pop(index, None)  # It may well refuse the actions of another episode.
        self.vector.repeat(index, (call for _, call in waiting))
        return is_back

    def _repeat_steps(self, index: int, episode: Episode, calls: deque) -> bool:
        vector = self.vector
        actions = [np.zeros_like(array[0]) for array in self._rollout.actions]
        self._start(index)
        for step, taken in enumerate(zip(*episode.actions or (), strict=True)):
            while calls and calls[0][0] <= step:
                vector.repeat(index, [calls.popleft()[1]])
            for array, action in zip(actions, taken, strict=True):
                array[index] = action
            if index in vector.faults or vector.step(actions, [index]):
                return False
        return index not in vector.faults and digest(vector.rows.arrays, index) == episode.digest

    def _publish(self, t: int, indices: Sequence[int]) -> None:
        self.vector.check()
        rows = self._rows_of(indices)
        pairs = zip(self._rollout.observations, self.vector.rows.recorded, strict=False)
        for observations, array in pairs:
            observations[t, rows] = array[rows]
        self._raise_faults()

    def _raise_faults(self) -> None:
        faults, self.vector.faults = self.vector.faults, {}
        if faults:
            first = next(iter(faults.values()))
            error = ActorError(str(first))
            error.causes = {index: str(each) for index, each in faults.items()}
            error.is_from_resets = all(isinstance(each, ResetError) for each in faults.values())
            raise error from first.__cause__

    def _count_in(self, totals: InfoTotals) -> None:
        self._totals = totals
        for instance in self.vector.instances.values():
            instance.totals = totals

    def _rows_of(self, indices: Sequence[int]) -> list[int]:
        size = self.vector.size
        return [index * size + offset for index in indices for offset in range(size)]

    def _seed(self, index: int, episode: int) -> int:
        return self._seeds.of(self._rows.start + index * self.vector.size, int(episode))
