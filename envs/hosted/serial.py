"""The environments that one process steps."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rlapp.core.spaces import EnvDescription
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.envs.hosted.observations import ObservationRows
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.results import OUTCOME, Results, pack_outcome
from rlapp.errors import EnvError, UsageError


@dataclass(frozen=True)
class Shard:
    """Which of a pool's environments one process holds."""

    recipe: EnvRecipe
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


def digest(observations: Sequence[np.ndarray], row: int) -> bytes:
    """A fingerprint of one environment's observation."""
    data = b"".join(array[row].tobytes() for array in observations)
    return hashlib.blake2b(data, digest_size=16).digest()


class SerialEnvs:
    """Steps its environments one after another, and resets each as its episode ends.

    `on_progress` is called all through work that takes longer than a step.
    """

    def __init__(
        self,
        shard: Shard,
        description: EnvDescription,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.shard = shard
        self.results = Results(description, len(shard.indices))
        self._actions = description.actions
        self._rows = ObservationRows(description, self.results.observations)
        self._episodes = [0] * len(shard.indices)
        self._on_progress = on_progress
        self._adapters: list[EnvAdapter] = []
        try:
            self._make_environments(description)
        except BaseException:
            self.close()
            raise

    def step(self, actions: Sequence[np.ndarray]) -> None:
        """Fills `results`, given one `[count, ...]` array for each action leaf."""
        rows, results, size = self._rows, self.results, OUTCOME.itemsize
        values = self._actions.unflatten_batch(actions)
        ended = []
        for row, adapter in enumerate(self._adapters):
            reward, terminated, truncated, success = adapter.step_into(rows, row, values[row])
            pack_outcome(results.whole, row * size, reward, terminated, truncated, success)
            if terminated or truncated:
                ended.append(row)
        self._check()
        results.any_ended = bool(ended)
        if ended:
            results.keep_finals()
            for row in ended:
                self._start(row, self._episodes[row] + 1)
            self._check()

    def restore(self, episodes: Sequence[Episode]) -> list[bool]:
        """Replays each episode. Returns, for each, whether the next one was started instead."""
        fresh = [not self._replay(row, episode) for row, episode in enumerate(episodes)]
        for row in np.flatnonzero(fresh).tolist():
            self._start(row, episodes[row].number + 1)
            self._on_progress()
        self._check()
        return fresh

    def close(self) -> None:
        while self._adapters:
            # A broken environment often fails to close too, which must not hide the first error.
            with contextlib.suppress(Exception):
                self._adapters.pop().close()

    def _make_environments(self, description: EnvDescription) -> None:
        recipe = self.shard.recipe
        for row in range(len(self.shard.indices)):
            env = recipe.make()
            if row and env.unwrapped is self._adapters[-1].env.unwrapped:
                raise UsageError(
                    f"{recipe.name} gave the same environment twice. Make a new one in each call, "
                    "as in `lambda: MyEnv()`."
                )
            self._adapters.append(EnvAdapter(env, recipe.name, description))
            self._start(row, 0)
            self._on_progress()
        self._check()

    def _start(self, row: int, episode: int) -> None:
        self._episodes[row] = episode
        seed = self.shard.episode_seed(self.shard.indices[row], episode)
        self._adapters[row].reset_into(self._rows, row, seed)

    def _replay(self, row: int, episode: Episode) -> bool:
        if episode.actions is None:
            return False
        # An episode that goes differently this time may well refuse the old actions.
        with contextlib.suppress(EnvError):
            self._start(row, episode.number)
            self._on_progress()
            for action in self._actions.unflatten_batch(episode.actions):
                _, terminated, truncated, _ = self._adapters[row].step_into(self._rows, row, action)
                self._on_progress()
                if terminated or truncated:
                    return False
            return digest(self.results.observations, row) == episode.digest
        return False

    def _check(self) -> None:
        if fault := self._rows.find_fault():
            row, cause = fault
            raise self._adapters[row].fault(cause)
