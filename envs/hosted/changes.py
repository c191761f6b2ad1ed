"""What callbacks have changed in a pool's instances, so that new instances can be made the same.

A change within a running episode keeps its step, to be replayed between the same two actions.
Of older ones only those are kept that no later one has replaced.
"""

import json
import logging
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlapp.core.env_call import CHANGES, EnvCall
from rlapp.envs.hosted.layers import Reply, make_call
from rlapp.errors import CheckpointError, RlappError

logger = logging.getLogger(__name__)

MOST_REPEATS = 1_000  # Of one call that adds up.
MOST_BYTES = 64 * 2**20  # Of the changes within running episodes.


@dataclass
class Change:
    call: EnvCall
    adds_up: bool  # Whether it was seen to change an instance, so that it might do so again.
    clock: int = 0  # The pool's steps before it.
    # The rows whose episodes began at that very clock, but after it.
    precedes: set[int] = field(default_factory=set)

    @classmethod
    def made_by(cls, call: EnvCall, replies: Iterable[Reply]) -> "Change | None":
        """None for a question: a call with no arguments that changed nothing."""
        changed = any(reply.changed for reply in replies)
        return cls(call, changed) if changed or any(call.arguments()) else None


class ChangeLog:
    def __init__(self) -> None:
        self._settled: list[Change] = []  # Those before every running episode.
        self._recent: deque[Change] = deque()
        self._recent_bytes = 0
        self.settled_until = -1  # Episodes that began by this clock can no longer be replayed.
        self._overflowed: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._settled or self._recent)

    def add(self, change: Change, oldest_start: float = math.inf) -> None:
        """`oldest_start` is the clock at which the oldest episode to be replayed began."""
        self._recent.append(change)
        self._recent_bytes += len(change.call.text)
        older = []
        while self._recent and (
            self._recent[0].clock < oldest_start or self._recent_bytes > MOST_BYTES
        ):
            older.append(self._recent.popleft())
            self._recent_bytes -= len(older[-1].call.text)
            self.settled_until = older[-1].clock
        if older:
            self._settled = self._without_replaced(self._settled + older)

    def note_start(self, row: int, clock: int) -> None:
        """This row has begun an episode outside a step, and so after all changes so far."""
        for change in reversed(self._recent):
            if change.clock < clock:
                break
            change.precedes.add(row)

    def shift(self, steps: int) -> None:
        """Follows a clock that has been set anew."""
        self.settled_until = -1
        for change in self._recent:
            change.clock += steps

    def standing(self) -> list[EnvCall]:
        """What a new instance is given."""
        return [x.call for x in self._without_replaced([*self._settled, *self._recent])]

    def around(self, row: int, start: int) -> tuple[list[EnvCall], list[tuple[int, EnvCall]]]:
        """The calls before an episode, and those within it, each with the steps before it."""
        before, within = list(self._settled), []
        for change in self._recent:
            if change.clock < start or (change.clock == start and row in change.precedes):
                before.append(change)
            else:
                within.append((change.clock - start, change.call))
        return [change.call for change in self._without_replaced(before)], within

    def snapshot(self, clock: int = 0) -> dict[str, np.ndarray]:
        def stored(change: Change) -> list[Any]:
            return [change.call.name, change.call.assigns, change.call.text, change.adds_up]

        if not self:
            return {}
        recent = [[*stored(x), clock - x.clock, sorted(x.precedes)] for x in self._recent]
        text = json.dumps({"settled": list(map(stored, self._settled)), "recent": recent})
        return {CHANGES: np.frombuffer(text.encode(), np.uint8).copy()}

    def restore(self, snapshot: Mapping[str, np.ndarray], clock: int = 0) -> None:
        def change(
            name: str, assigns: bool, text: str, adds_up: bool, age: int = 0, rows: Any = ()
        ) -> Change:
            args, kwargs = EnvCall(name, assigns, text).arguments()
            call = EnvCall.of(name, bool(assigns), tuple(args), dict(**kwargs))
            if assigns and len(args) != 1:
                raise ValueError(f"`{name}` has no value")
            return Change(call, bool(adds_up), clock - int(age), set(map(int, rows)))

        settled, recent = [], []
        try:
            if CHANGES in snapshot:
                data = json.loads(snapshot[CHANGES].tobytes())
                settled, recent = ([change(*x) for x in data[key]] for key in ("settled", "recent"))
        except Exception as error:  # A stranger's text can be wrong in any way.
            raise CheckpointError(
                f"The checkpoint's changes to the environment are refused: {error}\n"
                "Start a new run from its weights with `--init-from`."
            ) from None
        self._settled, self._recent = settled, deque(recent)
        self._recent_bytes = sum(len(change.call.text) for change in recent)

    def _without_replaced(self, changes: Sequence[Change]) -> list[Change]:
        """A call replaces those of its subject, but for like ones that each changed something."""
        kept: dict[Any, deque[int]] = defaultdict(lambda: deque(maxlen=MOST_REPEATS))
        for index, change in enumerate(changes):
            alike = kept[change.call.subject]
            if alike and not (
                changes[alike[-1]].adds_up and changes[alike[-1]].call == change.call
            ):
                alike.clear()
            if alike and not change.adds_up:
                continue
            if len(alike) == MOST_REPEATS and change.call.name not in self._overflowed:
                self._overflowed.add(change.call.name)
                logger.warning(
                    "%s has changed the environment over %d times. After a resume or a restart, "
                    "it is repeated only that often. If it adds up, pass the value to reach.",
                    *(change.call, MOST_REPEATS),
                )
            alike.append(index)
        return [changes[index] for index in sorted(x for alike in kept.values() for x in alike)]


def repeat_call(env: Any, name: str, call: EnvCall, warned: set[str]) -> None:
    """If it fails this time, it is passed over: else the run could never go on."""
    try:
        make_call(env, name, call)
    except RlappError as error:
        if call.name not in warned:
            warned.add(call.name)
            logger.warning("A new instance goes on without %s. %s", call, error)
