"""The environments of an evaluation, by index, spread over this process or over workers."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.episode_envs import InstanceError, Opened, StepResult
from rlapp.envs.vector.handles import Handle, close_all
from rlapp.errors import EnvError, RlappError
from rlapp.spaces.description import Arrays, EnvDescription

_MOST_SECONDS_BUILDING = 2.0  # Beyond this, a further instance is not worth its wait.


class EvalEnvs:
    def __init__(
        self,
        builder: EnvBuilder,
        wanted: EnvDescription,
        render_mode: str | None,
        open_handle: Callable[[], Handle],
        processes: int,
        most: int | None,
    ) -> None:
        self.purpose = (builder, render_mode)
        self.name = builder.name
        self.most = most  # How many instances may be used, where that is known.
        self.is_stateful = False  # Whether an episode was seen to depend on more than its seed.
        self.instances_differ: bool | None = None  # If so, each episode has one of its own.
        # Whether a team's agents play against each other, if that is known.
        self.has_rivals = wanted.team.has_rivals if wanted.team else None
        self.num_envs = 1  # Of a vector that takes it.
        self._opening = (wanted, render_mode)
        self._open_handle = open_handle
        self._processes = processes
        self._handles: dict[int, Handle] = {}
        self._made: set[int] = set()
        self._seconds_building = 0.0

    def open(self, index: int, seed: int) -> Opened:
        """Gives it an instance for the episode with this seed, unless it has one."""
        opened: Opened = self.call(index, "open", seed, self.num_envs, False)
        self._seconds_building += opened.seconds
        self._made.add(index)
        return opened

    def has(self, index: int, seed: int) -> bool:
        """Whether to use this index. It is given an instance now, if that is worth it and works."""
        if self.most is not None and index >= self.most:
            return False
        if index and index not in self._made and self._seconds_building > _MOST_SECONDS_BUILDING:
            return False
        if index not in self._made:
            try:
                self.open(index, seed)
            except InstanceError:
                if not index:
                    raise
                self.most = index  # Perhaps it takes only so many clients.
                return False
        return True

    def start(self, index: int, seed: int) -> tuple[Arrays, bool]:
        """The first observation, and whether the environment has a time limit."""
        return self.call(index, "start", seed, self.num_envs, bool(self.instances_differ))

    def call(self, index: int, method: str, *arguments: Any) -> Any:
        """A method of `EpisodeEnvs` that takes an index first."""
        return self._ask({index % self._processes: ([index], (method, index, *arguments))})[0]

    def step(self, actions: Mapping[int, Arrays]) -> dict[int, StepResult]:
        shares: dict[int, dict[int, Arrays]] = defaultdict(dict)
        for index, action in actions.items():
            shares[index % self._processes][index] = action
        answers = self._ask(
            {process: (list(own), ("step", own)) for process, own in shares.items()}
        )
        return {index: result for answer in answers for index, result in answer.items()}

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments with which the instances are made."""
        return self._ask({0: ([], ("arguments",))})[0]

    def close(self) -> None:
        """It can be used again, with new instances."""
        handles, self._handles = list(self._handles.values()), {}
        self._made.clear()
        close_all(handles)

    def _ask(self, requests: dict[int, tuple[list[int], tuple[Any, ...]]]) -> list[Any]:
        """Sends each process its request, which concerns the indices listed with it."""
        for process, (_, request) in requests.items():
            if process not in self._handles:
                self._handles[process] = self._open_handle()
                self._handles[process].call("open_episodes", *self._opening)
            self._handles[process].send(f"episodes.{request[0]}", *request[1:])
        answers, errors = [], []
        for process, (indices, _) in requests.items():
            try:
                answers.append(self._handles[process].answer())
            except RlappError as error:
                errors.append(self._blame(process, indices, error))
        if errors:
            raise errors[0]
        return answers

    def _blame(self, process: int, indices: list[int], error: RlappError) -> RlappError:
        if not (isinstance(error, EnvError) and self._handles[process].is_lost):
            return error
        close_all([self._handles.pop(process)])
        lost = InstanceError(str(error))
        lost.indices = indices
        return lost
