"""What callbacks have changed in a pool's instances, so that new instances can be made the same.

A change within a running episode keeps its step, to be replayed between the same two actions.
Older ones are all kept in their order, but for those that many later ones have replaced.
"""

import itertools
import json
import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlapp.core.env_call import CHANGES, EnvCall
from rlapp.envs.vector.contents import Effect
from rlapp.envs.vector.layers import Reply, make_call
from rlapp.errors import CheckpointError, RlappError, UsageError

logger = logging.getLogger(__name__)

MOST_ALIKE, _MOST_ALIKE_BYTES = 1_000, 16 * 2**20  # Of the calls that set the same thing.
_MOST_UNSEEN = 10_000  # Of those of a method that showed no effect, and so may add up unseen.
MOST_CALLS, _MOST_SETTLED_BYTES = 100_000, 256 * 2**20
MOST_BYTES = 64 * 2**20  # Of the changes within running episodes.


@dataclass
class Change:
    call: EnvCall
    effect: Effect
    clock: int = 0  # The pool's steps before it.
    # The rows whose episodes began at that very clock, but after it.
    precedes: set[int] = field(default_factory=set)

    @classmethod
    def made_by(cls, call: EnvCall, replies: Iterable[Reply]) -> "Change | None":
        """None for a question: a call with no arguments that changed nothing."""
        effect = max((reply.effect for reply in replies), key=lambda x: (x.adds_up, x))
        return cls(call, effect) if effect.places or any(call.arguments()) else None


class _Settled:
    """Changes in their order. A setter that is called all through a run must not fill the memory.

    So of calls that set the same places only the latest are kept. That is many, as one that looks
    like a setter may add up too, in native code.
    """

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.changes: dict[int, Change] = {}
        self.bytes = 0
        self._numbers = itertools.count()
        self._alike: dict[Any, deque[int]] = defaultdict(deque)
        self._in_force: dict[Any, int] = {}  # The latest of each kind, since a call added up.
        self._built_on: set[int] = set()  # Those in force at such a call, which may have read them.
        self._last_method = -1
        for change in changes:
            self.add(change)

    def add(self, change: Change) -> None:
        call, number = change.call, next(self._numbers)
        self.changes[number] = change
        self.bytes += len(call.text)
        if not call.assigns:
            self._last_method = number
        if change.effect.adds_up:
            self._built_on.update(self._in_force.values())
            self._in_force.clear()
            return
        kind = call.subject, change.effect.places
        alike, self._in_force[kind] = self._alike[kind], number
        if alike and alike[-1] > self._last_method:  # An attribute that no method has read.
            self._drop(alike.pop())
        alike.append(number)
        most = MOST_ALIKE if call.assigns or change.effect.places else _MOST_UNSEEN
        while len(alike) > max(1, min(most, _MOST_ALIKE_BYTES // len(call.text))):
            self._drop(alike.popleft())

    def _drop(self, number: int) -> None:
        if number not in self._built_on:
            self.bytes -= len(self.changes.pop(number).call.text)


class ChangeLog:
    def __init__(self) -> None:
        self._settled = _Settled()  # Those before every running episode.
        self._recent: deque[Change] = deque()
        self._recent_bytes = 0
        self.settled_until = -1  # Episodes that began by this clock can no longer be replayed.
        self._latest: dict[str, Change] = {}  # That was seen to change something, by name.

    def __bool__(self) -> bool:
        return bool(self._settled.changes or self._recent)

    def require_room(self) -> None:
        if len(self._settled.changes) >= MOST_CALLS or self._settled.bytes > _MOST_SETTLED_BYTES:
            [(name, count)] = Counter(call.name for call in self.standing()).most_common(1)
            raise UsageError(
                f"{count:,} calls of `{name}` add up, which is more than a checkpoint can keep, "
                "and a resumed run would need them all. Give the environment a method or an "
                "attribute that takes the value to reach."
            )

    def add(self, change: Change, oldest_start: float = math.inf) -> None:
        """`oldest_start` is the clock at which the oldest episode to be replayed began."""
        if change.effect.places:
            last = self._latest.get(change.call.name, change)
            if last.call == change.call and last.effect.values != change.effect.values:
                change.effect = change.effect._replace(adds_up=True)  # As `harder()` does.
            self._latest[change.call.name] = change
        self._recent.append(change)
        self._recent_bytes += len(change.call.text)
        while self._recent and (
            self._recent[0].clock < oldest_start or self._recent_bytes > MOST_BYTES
        ):
            older = self._recent.popleft()
            self._recent_bytes -= len(older.call.text)
            self.settled_until = older.clock
            self._settled.add(older)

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
        return [change.call for change in self._all()]

    def around(self, row: int, start: int) -> tuple[list[EnvCall], list[tuple[int, EnvCall]]]:
        """The calls before an episode, and those within it, each with the steps before it."""
        before, within = list(self._settled.changes.values()), []
        for change in self._recent:
            if change.clock < start or (change.clock == start and row in change.precedes):
                before.append(change)
            else:
                within.append((change.clock - start, change.call))
        return [change.call for change in before], within

    def snapshot(self, clock: int = 0) -> dict[str, np.ndarray]:
        def stored(change: Change) -> list[Any]:
            return [change.call.name, change.call.assigns, change.call.text, change.effect.adds_up]

        if not self:
            return {}
        recent = [[*stored(x), clock - x.clock, sorted(x.precedes)] for x in self._recent]
        settled = list(map(stored, self._settled.changes.values()))
        effects = [change.effect[:2] for change in self._all()]
        text = json.dumps({"settled": settled, "recent": recent, "effects": effects})
        return {CHANGES: np.frombuffer(text.encode(), np.uint8).copy()}

    def restore(self, snapshot: Mapping[str, np.ndarray], clock: int = 0) -> None:
        def change(
            name: str, assigns: bool, text: str, adds_up: bool, age: int = 0, rows: Any = ()
        ) -> Change:
            args, kwargs = EnvCall(name, assigns, text).arguments()
            call = EnvCall.of(name, bool(assigns), tuple(args), dict(**kwargs))
            if assigns and len(args) != 1:
                raise ValueError(f"`{name}` has no value")
            return Change(
                call, Effect(adds_up=bool(adds_up)), clock - int(age), set(map(int, rows))
            )

        settled, recent = [], []
        try:
            if CHANGES in snapshot:
                data = json.loads(snapshot[CHANGES].tobytes())
                settled, recent = ([change(*x) for x in data[key]] for key in ("settled", "recent"))
                for each, seen in zip(settled + recent, data.get("effects", ()), strict=False):
                    each.effect = Effect(int(seen[0]), int(seen[1]), each.effect.adds_up)
        except Exception as error:  # A stranger's text can be wrong in any way.
            raise CheckpointError(
                f"The checkpoint's changes to the environment are refused: {error}\n"
                "Start a new run from its weights with `--init-from`."
            ) from None
        self._settled, self._recent = _Settled(settled), deque(recent)
        self._latest = {x.call.name: x for x in self._all() if x.effect.places}
        self._recent_bytes = sum(len(change.call.text) for change in recent)

    def _all(self) -> list[Change]:
        return [*self._settled.changes.values(), *self._recent]


def repeat_call(env: Any, name: str, call: EnvCall, warned: set[str]) -> None:
    """If it fails this time, it is passed over: else the run could never go on."""
    try:
        make_call(env, name, call, watch=False)
    except RlappError as error:
        if call.name not in warned:
            warned.add(call.name)
            logger.warning("A new instance goes on without %s. %s", call, error)
