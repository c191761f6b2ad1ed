"""The environments that one process steps."""

import contextlib
import hashlib
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.adapters.single import RESET_TRIES, EnvAdapter, close_adapters
from rlapp.envs.checks.probe import same_instance_twice
from rlapp.envs.faults import ResetError, briefly
from rlapp.envs.make.atari import LIFE_LOST
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.changes import repeat_call
from rlapp.envs.vector.layers import Reply, gather, make_call
from rlapp.envs.vector.results import LIFE_ENDED, OUTCOME, Results, pack_outcome
from rlapp.errors import EnvError
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.observations import ObservationRows, digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shard:
    """Which of a pool's environments one process holds."""

    builder: EnvBuilder
    seed: int
    stream: int
    indices: range

    def episode_seed(self, index: int, episode: int) -> int:
        """A reset seed that is unrelated to any other, and fits a C `int`."""
        key = f"{self.seed} {self.stream} {index} {episode}".encode()
        return int.from_bytes(hashlib.blake2b(key, digest_size=4).digest()) >> 1


@dataclass(frozen=True)
class Episode:
    """How to bring one environment back to where it was."""

    number: int
    actions: list[np.ndarray] | None  # [steps, ...] for each leaf; None if too many were taken
    digest: bytes  # Of the observation that they led to.
    calls_before: Sequence[EnvCall] = ()  # What callbacks had changed when it began.
    calls_within: Sequence[tuple[int, EnvCall]] = ()  # Each after that many steps.


class ShardError(EnvError):
    """Some of a shard's environments failed. The message is that of the first."""

    faults: dict[int, tuple[int, str]]  # By row: the number of the episode, and what happened.
    is_from_resets: bool  # Whether each instance was made, and only its episode failed to start.


class SerialEnvs:
    """Steps its environments one after another, and resets each as its episode ends.

    It holds no instance until `restart` makes them. `on_progress` is called all through work that
    takes longer than a step.
    """

    def __init__(
        self,
        shard: Shard,
        description: EnvDescription,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.shard = shard
        self.results = Results(description, len(shard.indices))
        self.adapters: dict[int, EnvAdapter] = {}  # By row.
        self._description = description
        self._rows = ObservationRows(description, self.results.observations)
        self._episodes = [0] * len(shard.indices)
        self._totals = InfoTotals()
        self._has_lives = shard.builder.has_lives
        self._faults: dict[int, EnvError] = {}
        self._behind: list[int] = []  # The rows that failed to take the step which the others took.
        self._on_progress = on_progress
        self._warned: set[str] = set()  # Of the calls that could not be repeated.

    def restart(self, episodes: Mapping[int, int], calls: Sequence[EnvCall] = ()) -> None:
        """Gives each of these rows a new instance, `calls`, and the episode of that number."""
        for row in episodes:
            self._discard(row)
        for row, episode in episodes.items():
            self._start_anew(row, episode, calls)
        self._raise_faults()

    def start_again(self) -> None:
        """Resets each environment to the start of the episode that it is in."""
        for row, episode in enumerate(self._episodes):
            self._start(row, episode)
            self._on_progress()
        self._raise_faults()

    def call(self, call: EnvCall) -> list[Reply]:
        def call_one(adapter: EnvAdapter) -> list[Reply]:
            self._on_progress()
            with adapter.randomness:
                return make_call(adapter.env, adapter.name, call)

        return gather(partial(call_one, self.adapters[row]) for row in sorted(self.adapters))

    def step(self, actions: Sequence[np.ndarray]) -> None:
        """Fills `results`, given one `[count, ...]` array for each action leaf.

        After a `ShardError` and a `restart`, it steps only the rows that failed.
        """
        rows, results, size = self._rows, self.results, OUTCOME.itemsize
        values, retried = self._description.actions.unflatten_batch(actions), self._behind
        ended = []
        for row in retried or range(len(values)):
            adapter = self.adapters[row]
            try:
                reward, terminated, truncated, success = adapter.step_into(rows, row, values[row])
            except EnvError as error:
                self._fail(row, error)
                continue
            ending = int(terminated)
            if terminated or truncated:
                ended.append(row)
            elif self._has_lives and adapter.info.get(LIFE_LOST):
                ending = LIFE_ENDED
            again = adapter.moves_again
            pack_outcome(results.whole, row * size, reward, ending, truncated, again, success)
        self._check_values()
        if retried and results.any_ended:
            results.keep_finals(retried)
        elif ended:
            results.keep_finals()
        results.any_ended = bool(ended) or bool(retried and results.any_ended)
        for row in ended:
            if row not in self._faults:
                self.adapters[row].end_episode()
                self._start(row, self._episodes[row] + 1)
        self._behind = []
        if ended or self._faults:
            self._check_values()
            self._behind = list(self._faults)
        if self._faults:
            self._raise_faults()

    def restore(self, episodes: Sequence[Episode]) -> list[int]:
        """Replays each episode, or else starts the next that can be. Returns how far on each is."""
        self._behind, counted = [], self.take_info()
        for row in set(range(len(episodes))) - set(self.adapters):
            self._open(row)
        fresh = [not self._replay(row, episode) for row, episode in enumerate(episodes)]
        for row in np.flatnonzero(fresh).tolist():
            self._start(row, episodes[row].number + 1)
            self._on_progress()
        passed_over = []
        for _ in range(RESET_TRIES):
            self._check_values()
            for row in list(self._faults):
                passed_over.append(self._faults.pop(row))
                calls = [*episodes[row].calls_before, *(x for _, x in episodes[row].calls_within)]
                self._discard(row)
                self._start_anew(row, self._episodes[row] + 1, calls)
        self._count_in(counted)  # The replayed steps have been counted before.
        self._raise_faults()
        for fault in passed_over:
            logger.warning("Going on with the next episode, as %s", briefly(fault))
        return [now - then.number for now, then in zip(self._episodes, episodes, strict=True)]

    def take_info(self) -> InfoTotals:
        """What `info` has said since this was last called."""
        totals = self._totals
        self._count_in(InfoTotals())
        return totals

    def close(self) -> None:
        close_adapters(self.adapters)

    def _count_in(self, totals: InfoTotals) -> None:
        self._totals = totals
        for adapter in self.adapters.values():
            adapter.totals = totals

    def _open(self, row: int) -> None:
        builder, seed = self.shard.builder, self.shard.episode_seed(self.shard.indices[row], -1)
        adapter = builder.open(self._description, seed)
        if any(adapter.env.unwrapped is other.env.unwrapped for other in self.adapters.values()):
            raise same_instance_twice(builder)
        adapter.totals, self.adapters[row] = self._totals, adapter

    def _discard(self, row: int) -> None:
        self._rows.blank(row)
        if row in self.adapters:
            self.adapters.pop(row).close(warn=False)

    def _start_anew(self, row: int, episode: int, calls: Sequence[EnvCall]) -> None:
        self._episodes[row] = episode
        try:
            self._open(row)
        except EnvError as error:
            self._fail(row, error)
        else:
            self._prepare(row, episode, calls)
            self._start(row, episode)
        self._on_progress()

    def _start(self, row: int, episode: int) -> None:
        self._episodes[row] = episode
        seed = self.shard.episode_seed(self.shard.indices[row], episode)
        try:
            self.adapters[row].reset_into(self._rows, row, seed)
        except EnvError as error:
            self._fail(row, error)

    def _replay(self, row: int, episode: Episode) -> bool:
        """However it goes, the instance is given all of the episode's calls."""
        self._prepare(row, episode.number + (episode.actions is None), episode.calls_before)
        waiting = deque(episode.calls_within)
        is_back = self._replay_steps(row, episode, waiting)
        self._repeat(row, (call for _, call in waiting))
        return is_back

    def _replay_steps(
        self, row: int, episode: Episode, waiting: deque[tuple[int, EnvCall]]
    ) -> bool:
        if episode.actions is None:
            return False
        self._start(row, episode.number)
        self._on_progress()
        if self._faults.pop(row, None):
            return False
        # An episode that goes differently this time may well refuse the old actions.
        with contextlib.suppress(EnvError):
            for step, action in enumerate(
                self._description.actions.unflatten_batch(episode.actions)
            ):
                while waiting and waiting[0][0] <= step:
                    self._repeat(row, [waiting.popleft()[1]])
                _, terminated, truncated, _ = self.adapters[row].step_into(self._rows, row, action)
                self._on_progress()
                if terminated or truncated:
                    return False
            return digest(self.results.observations, row) == episode.digest
        return False

    def _prepare(self, row: int, episode: int, calls: Sequence[EnvCall]) -> None:
        """The calls were made on an instance that had been reset, and may rely on that."""
        if calls:
            self._start(row, episode)
            self._faults.pop(row, None)  # The reset that counts comes after the calls.
            self._repeat(row, calls)

    def _repeat(self, row: int, calls: Iterable[EnvCall]) -> None:
        adapter = self.adapters[row]
        with adapter.randomness:
            for call in calls:
                repeat_call(adapter.env, adapter.name, call, self._warned)
                self._on_progress()

    def _fail(self, row: int, error: EnvError) -> None:
        self._faults.setdefault(row, error)
        self._rows.blank(row)

    def _check_values(self) -> None:
        while fault := self._rows.find_fault():
            row, cause = fault
            self._fail(row, self.adapters[row].fault(cause))

    def _raise_faults(self) -> None:
        self._check_values()
        faults, self._faults = self._faults, {}
        if faults:
            first = next(iter(faults.values()))
            error = ShardError(str(first))
            error.faults = {row: (self._episodes[row], str(each)) for row, each in faults.items()}
            error.is_from_resets = all(isinstance(each, ResetError) for each in faults.values())
            raise error from first.__cause__
