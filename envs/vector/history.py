"""What a checkpoint keeps of the running episodes: their numbers, and the actions so far.

There is no general way to save an environment, but a seed and the actions since then replay it,
with what callbacks changed in between.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.envs.vector.changes import Change, ChangeLog
from rlapp.envs.vector.rollout import RolloutArrays
from rlapp.errors import CheckpointError
from rlapp.spaces.description import Arrays, EnvDescription
from rlapp.spaces.observations import digest

MOST_STEPS = 50_000  # Longer episodes are not replayed.
MOST_BYTES = 64 * 2**20  # Of actions, over all environments.
_LOST = -1  # The length stored for an episode whose first actions are gone.


@dataclass(frozen=True)
class Episode:
    """How to bring one instance back to where it was."""

    number: int
    calls_before: Sequence[EnvCall] = ()  # What callbacks had changed when it began.
    calls_within: Sequence[tuple[int, EnvCall]] = ()  # Each after that many steps.
    actions: list[np.ndarray] | None = None  # [steps, ...] for each leaf, if they are known.
    digest: bytes = b""  # Of the observation that they led to.

    @property
    def calls(self) -> list[EnvCall]:
        return [*self.calls_before, *(call for _, call in self.calls_within)]


class History:
    """For vectors and teams, whose rows cannot be brought back. It only keeps seeds from recurring.

    It follows the rollout's arrays only when it is told to, so it is always of a whole rollout.
    """

    def __init__(self, rollout: RolloutArrays, count: int) -> None:
        """`count` is the number of instances."""
        self.changes = ChangeLog()
        self._rollout = rollout
        self._count = count
        self._latest = 0

    def add_rollout(self) -> None:
        self._latest = int(self._rollout.episodes.max())

    def add_change(self, change: Change) -> None:
        self.changes.add(change)

    def begin(self, indices: Sequence[int]) -> None:
        """Between rollouts, these instances have begun an episode."""
        self.add_rollout()

    def drop(self, indices: Sequence[int]) -> None:
        """In snapshots, these instances start afresh, after the episode that they are in now."""
        self.add_rollout()

    def snapshot(self) -> Arrays:
        return {"clock": np.array(self._latest), **self.changes.snapshot()}

    def read(self, snapshot: Mapping[str, np.ndarray]) -> list[Episode]:
        """Each instance's episode in a snapshot. Its changes stand from now on."""
        self.changes.restore(snapshot)
        number = int(snapshot.get("clock", self._latest))
        return [Episode(number, self.changes.standing())] * self._count

    def take_up(self, episodes: Sequence[Episode], afresh: np.ndarray) -> None:
        """Follows a restore of these episodes, in which some instances started `afresh`."""
        self.add_rollout()


class ReplayHistory(History):
    """For single environments: a ring of the latest actions, and where each episode began in it."""

    def __init__(self, rollout: RolloutArrays, count: int, description: EnvDescription) -> None:
        super().__init__(rollout, count)
        step_bytes = sum(actions[0].nbytes for actions in rollout.actions)
        self._capacity = min(MOST_STEPS, max(2, MOST_BYTES // step_bytes))
        self._rings = {
            leaf.name: np.zeros((self._capacity, count, *leaf.shape), leaf.action_dtype)
            for leaf in description.actions.leaves
        }
        self._clock = 0  # Steps of the whole batch.
        self._starts = np.zeros(count, np.int64)  # The clock when each episode began.
        self._episodes = np.zeros(count, np.int64)
        self._observations = [array[-1].copy() for array in rollout.observations]
        self._dropped: dict[int, int] = {}

    def add_rollout(self) -> None:
        rollout, steps = self._rollout, len(self._rollout.outcomes)
        times = np.arange(max(steps - self._capacity, 0), steps)
        for ring, actions in zip(self._rings.values(), rollout.actions, strict=True):
            ring[(self._clock + times) % self._capacity] = actions[times]
        began = rollout.restarted.copy()
        began[1:] |= rollout.outcomes["terminated"] | rollout.outcomes["truncated"]
        for row in np.flatnonzero(began[0]).tolist():
            self.changes.note_start(row, self._clock)
        latest = self._clock + steps - began[::-1].argmax(axis=0)
        self._starts = np.where(began.any(axis=0), latest, self._starts)
        self._clock += steps
        self._follow(slice(None))

    def add_change(self, change: Change) -> None:
        change.clock = self._clock
        self.changes.add(change, max(self._starts.min(), self._clock - self._capacity))

    def begin(self, indices: Sequence[int]) -> None:
        self._follow(list(indices))
        for row in indices:
            self._starts[row] = self._clock
            self._dropped.pop(row, None)
            self.changes.note_start(row, self._clock)

    def drop(self, indices: Sequence[int]) -> None:
        self._dropped |= {row: int(self._rollout.episodes[row]) for row in indices}

    def snapshot(self) -> Arrays:
        clock, count = self._clock, self._count
        kept = self._starts > max(clock - self._capacity, self.changes.settled_until)
        kept[list(self._dropped)] = False
        lengths = np.where(kept, clock - self._starts, 0)
        clocks = np.concatenate([np.arange(clock - length, clock) for length in lengths])
        where = clocks % self._capacity, np.repeat(np.arange(count), lengths)
        digests = b"".join(digest(self._observations, row) for row in range(count))
        episodes = self._episodes.copy()
        lengths = np.where(kept | (self._starts == clock), lengths, _LOST)
        for row, episode in self._dropped.items():
            episodes[row], lengths[row] = episode, _LOST
        return {
            "episodes": episodes,
            "lengths": lengths,
            "digests": np.frombuffer(digests, np.uint8).reshape(count, -1).copy(),
            **{name: ring[where] for name, ring in self._rings.items()},
            **self.changes.snapshot(clock),
        }

    def read(self, snapshot: Mapping[str, np.ndarray]) -> list[Episode]:
        if not self._fits(snapshot):
            raise CheckpointError(
                "The saved episodes are for another number of environments or other actions. "
                "Resume with the run's own settings, or start a new run with `--init-from`."
            )
        self.changes.restore(snapshot, self._clock)
        lengths, episodes = snapshot["lengths"], []
        ends = np.cumsum(np.maximum(lengths, 0))
        for row, (length, end) in enumerate(zip(lengths, ends, strict=True)):
            kept = 0 <= length < self._capacity
            calls = self.changes.around(row, self._clock - int(length) if kept else self._clock + 1)
            actions = [snapshot[name][end - length : end] for name in self._rings] if kept else None
            number, seen = int(snapshot["episodes"][row]), snapshot["digests"][row].tobytes()
            episodes.append(Episode(number, *calls, actions, seen))
        return episodes

    def take_up(self, episodes: Sequence[Episode], afresh: np.ndarray) -> None:
        self._dropped.clear()
        self.changes.shift(self._capacity - self._clock)
        self._clock = self._capacity
        self._follow(slice(None))
        self.begin(np.flatnonzero(afresh).tolist())
        for row in np.flatnonzero(~afresh).tolist():
            for ring, actions in zip(
                self._rings.values(), episodes[row].actions or (), strict=True
            ):
                self._starts[row] = self._clock - len(actions)
                ring[self._starts[row] :, row] = actions

    def _follow(self, rows: slice | list[int]) -> None:
        self._episodes[rows] = self._rollout.episodes[rows]
        for own, array in zip(self._observations, self._rollout.observations, strict=True):
            own[rows] = array[-1, rows]

    def _fits(self, snapshot: Mapping[str, np.ndarray]) -> bool:
        by_row = ("episodes", "lengths", "digests")
        if not {*by_row, *self._rings} <= set(snapshot):
            return False
        steps = np.maximum(snapshot["lengths"], 0).sum()
        return all(snapshot[name].shape[:1] == (self._count,) for name in by_row) and all(
            snapshot[name].shape == (steps, *ring.shape[2:]) for name, ring in self._rings.items()
        )
