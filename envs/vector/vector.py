"""The one way to step environments in a process, for training, evaluation, checks and videos."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlapp.core.env_call import EnvCall
from rlapp.envs.adapters.rows import Rows
from rlapp.envs.faults import same_instance_twice
from rlapp.envs.vector.changes import repeat_call
from rlapp.envs.vector.layers import Reply, gather, make_call
from rlapp.errors import EnvError
from rlapp.spaces.description import EnvDescription


class Vector:
    """Numbered instances, each of which fills `size` rows: environments, or a team's agents.

    An instance that fails is noted in `faults`, and the others go on.
    """

    def __init__(
        self,
        description: EnvDescription,
        count: int,
        size: int | None = None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """Without a `size`, each is a single environment. `on_progress` says that none is hung."""
        self.instances: dict[int, Any] = {}  # Each is an `Adapter`.
        self.size = size or 1
        self.rows = Rows(description, count * self.size)
        self.faults: dict[int, EnvError] = {}
        self.on_progress = on_progress
        self._layout = description.actions
        self._is_batched = size is not None
        self._warned: set[str] = set()  # Of the calls that could not be repeated.

    def open(self, index: int, make: Callable[[], Any]) -> None:
        try:
            new = make()
        except EnvError as error:
            self._fail(index, error)
            return
        finally:
            self.on_progress()
        if any(_base(new) is _base(other) for other in self.instances.values()):
            raise same_instance_twice(new.name)
        self.instances[index] = new

    def discard(self, index: int) -> None:
        self._blank(index)
        if index in self.instances:
            self.instances.pop(index).close(warn=False)

    def reset(self, index: int, seed: int) -> None:
        """Follow it by `check`."""
        try:
            self.instances[index].reset_into(self.rows, index * self.size, seed)
        except EnvError as error:
            self._fail(index, error)
        self.on_progress()

    def autoreset(self, index: int, seed: int) -> None:
        """For an instance that `step` returned. Follow it by `check`."""
        try:
            self.instances[index].autoreset_into(self.rows, index * self.size, seed)
        except EnvError as error:
            self._fail(index, error)

    def step(self, actions: Sequence[np.ndarray], active: Iterable[int]) -> list[int]:
        """Steps some instances, given `[rows, ...]` for each leaf. Returns those that ended."""
        rows, size, instances, ended = self.rows, self.size, self.instances, []
        if self._is_batched:
            values = list(zip(*(x.reshape(-1, size, *x.shape[1:]) for x in actions), strict=True))
        else:
            values = self._layout.unflatten_batch(actions)
        for index in active:
            try:
                if instances[index].step_into(rows, index * size, values[index]):
                    ended.append(index)
            except EnvError as error:
                self._fail(index, error)
        self.check()
        self.on_progress()
        return [index for index in ended if index not in self.faults] if self.faults else ended

    def check(self) -> None:
        """Finds observations that cannot be learned from. One look serves all rows."""
        while fault := self.rows.find_fault():
            index = fault[0] // self.size
            self._fail(index, self.instances[index].fault(fault[1]))

    def apply(self, call: EnvCall) -> list[Reply]:
        """Makes a callback's call on every instance."""

        def apply_to(instance: Any, env: Any) -> list[Reply]:
            self.on_progress()
            with instance.randomness:
                return make_call(env, instance.name, call)

        in_order = (self.instances[index] for index in sorted(self.instances))
        return gather(partial(apply_to, each, env) for each in in_order for env in each.envs)

    def repeat(self, index: int, calls: Iterable[EnvCall]) -> None:
        """Gives a new instance the calls that an earlier one was given."""
        instance = self.instances[index]
        with instance.randomness:
            for call in calls:
                for env in instance.envs:
                    repeat_call(env, instance.name, call, self._warned)
                self.on_progress()

    def close(self) -> None:
        """Warns only of the first instance that fails to close."""
        warn = True
        while self.instances:
            warn &= self.instances.popitem()[1].close(warn)

    def _fail(self, index: int, error: EnvError) -> None:
        self.faults.setdefault(index, error)
        self._blank(index)

    def _blank(self, index: int) -> None:
        self.rows.blank(slice(index * self.size, (index + 1) * self.size))


def _base(instance: Any) -> Any:
    base = instance.envs[0].unwrapped
    return getattr(base, "adapted_env", base)
