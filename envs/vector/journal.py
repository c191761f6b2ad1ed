"""What a pool must remember to bring its environments back: episode numbers and actions.

There is no general way to save an environment, but a seed and the actions since then replay it,
with what callbacks changed in between.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlapp.envs.vector.changes import Change, ChangeLog
from rlapp.envs.vector.serial import Episode
from rlapp.errors import CheckpointError
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.observations import digest

MOST_STEPS = 50_000  # Longer episodes are not replayed.
MOST_BYTES = 64 * 2**20  # Of actions, over all environments.
_LOST = -1  # The length stored for an episode whose first actions are gone.


def action_record(description: EnvDescription) -> np.dtype:
    """One environment's action as a single record, with a field for each leaf."""
    leaves = description.actions.leaves
    return np.dtype([(leaf.name, leaf.action_dtype, leaf.shape) for leaf in leaves], align=True)


class _Moment(NamedTuple):
    clock: int
    episodes: np.ndarray
    starts: np.ndarray
    observations: Sequence[np.ndarray]


class Journal:
    """A ring of the latest actions, and where in it each environment's episode began."""

    def __init__(
        self, description: EnvDescription, observations: Sequence[np.ndarray], changes: ChangeLog
    ) -> None:
        self._changes = changes
        count = len(observations[0])
        record = action_record(description)
        capacity = min(MOST_STEPS, max(2, MOST_BYTES // (count * record.itemsize)))
        self.observations = observations  # [B, ...] for each field
        self._ring = np.zeros((capacity, count), record)
        self._fields = {leaf.name: self._ring[leaf.name] for leaf in description.actions.leaves}
        self._clock = 0  # Steps of the whole batch.
        self.episodes = np.zeros(count, np.int64)
        self._starts = np.zeros(count, np.int64)  # The clock when each episode began.
        self._dropped: dict[int, int] = {}
        self.mark()

    def stage(self, actions: Sequence[np.ndarray]) -> np.ndarray:
        """Notes the next step's actions, and returns them as `[B]` records."""
        slot = self._clock % len(self._ring)
        for field, action in zip(self._fields.values(), actions, strict=True):
            field[slot] = action
        return self._ring[slot]

    def commit(self, observations: Sequence[np.ndarray], ended: np.ndarray | None) -> None:
        """Counts the staged step, once every environment has taken it."""
        self._clock += 1
        self.observations = observations
        if ended is not None:
            self.episodes += ended
            self._starts[ended] = self._clock

    def begin(self, row: int, episode: int) -> None:
        """In the middle of a step, an environment has started this episode in place of its own."""
        self.episodes[row], self._starts[row] = episode, self._clock
        self._dropped.pop(row, None)
        self._changes.note_start(row, self._clock)

    def note(self, change: Change) -> None:
        """Between steps, every environment has been changed."""
        change.clock = self._clock
        self._changes.add(change, max(self._starts.min(), self._clock - len(self._ring)))

    def drop(self, row: int, episode: int) -> None:
        """From now on, snapshots have this environment start afresh, after this episode."""
        self._dropped[row] = episode

    def mark(self) -> None:
        self._marked = self._now()

    def snapshot(self, rewind: bool) -> dict[str, np.ndarray]:
        moment = self._marked if rewind else self._now()
        capacity, count = self._ring.shape
        kept = moment.starts > self._clock - capacity  # A staged step has taken the oldest slot.
        kept &= moment.starts > self._changes.settled_until
        kept[list(self._dropped)] = False
        lengths = np.where(kept, moment.clock - moment.starts, 0)
        clocks = np.concatenate([np.arange(moment.clock - n, moment.clock) for n in lengths])
        where = clocks % capacity, np.repeat(np.arange(count), lengths)
        digests = b"".join(digest(moment.observations, row) for row in range(count))
        episodes = moment.episodes.copy()
        lengths = np.where(kept | (moment.starts == moment.clock), lengths, _LOST)
        for row, episode in self._dropped.items():
            episodes[row], lengths[row] = episode, _LOST
        return {
            "episodes": episodes,
            "lengths": lengths,
            "digests": np.frombuffer(digests, np.uint8).reshape(count, -1).copy(),
            **{name: np.ascontiguousarray(field[where]) for name, field in self._fields.items()},
            **self._changes.snapshot(moment.clock),
        }

    def read(self, snapshot: Mapping[str, np.ndarray]) -> list[Episode]:
        """Each environment's episode in a snapshot. Its changes stand from now on."""
        if not self._fits(snapshot):
            raise CheckpointError(
                "The saved episodes are for another number of environments or other actions. "
                "Resume with the run's own settings, or start a new run with `--init-from`."
            )
        self._changes.restore(snapshot, self._clock)
        lengths = snapshot["lengths"]
        ends = np.cumsum(np.maximum(lengths, 0))
        episodes = []
        for row, (length, end) in enumerate(zip(lengths, ends, strict=True)):
            actions = [snapshot[name][end - length : end] for name in self._fields]
            kept = 0 <= length < len(self._ring)
            number, fingerprint = int(snapshot["episodes"][row]), snapshot["digests"][row].tobytes()
            start = self._clock - int(length) if kept else self._clock + 1
            calls = self._changes.around(row, start)
            episodes.append(Episode(number, actions if kept else None, fingerprint, *calls))
        return episodes

    def restart(
        self, episodes: Sequence[Episode], skips: Sequence[int], observations: Sequence[np.ndarray]
    ) -> None:
        """Takes up the episodes that were replayed, and fresh ones `skips` after the others."""
        self._dropped.clear()
        self._changes.shift(len(self._ring) - self._clock)
        self._clock = len(self._ring)
        self._starts[:] = self._clock
        for row, (episode, skip) in enumerate(zip(episodes, skips, strict=True)):
            self.episodes[row] = episode.number + skip
            if episode.actions is not None and not skip:
                self._starts[row] -= len(episode.actions[0])
                for field, actions in zip(self._fields.values(), episode.actions, strict=True):
                    field[self._starts[row] :, row] = actions
            else:
                self._changes.note_start(row, self._clock)
        self.observations = observations
        self.mark()

    def _now(self) -> _Moment:
        observations = [array.copy() for array in self.observations]
        return _Moment(self._clock, self.episodes.copy(), self._starts.copy(), observations)

    def _fits(self, snapshot: Mapping[str, np.ndarray]) -> bool:
        if not {"episodes", "lengths", "digests", *self._fields} <= set(snapshot):
            return False
        steps = np.maximum(snapshot["lengths"], 0).sum()
        return all(
            snapshot[name].shape[:1] == self.episodes.shape
            for name in ("episodes", "lengths", "digests")
        ) and all(
            snapshot[name].shape == (steps, *field.shape[2:])
            for name, field in self._fields.items()
        )
