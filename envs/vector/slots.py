"""Numbered slots in which episodes are played, spread over this process or over workers."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.episode_envs import Opened, SlotError, StepResult
from rlapp.envs.vector.handles import Handle, close_all
from rlapp.errors import EnvError, RlappError
from rlapp.spaces.description import Arrays, EnvDescription

_MOST_SECONDS_BUILDING = 2.0  # Beyond this, a further instance is not worth its wait.


class Slots:
    def __init__(
        self,
        builder: EnvBuilder,
        wanted: EnvDescription,
        render_mode: str | None,
        open_host: Callable[[], Handle],
        hosts: int,
        most: int | None,
    ) -> None:
        self.purpose = (builder, render_mode)
        self.name = builder.name
        self.most = most  # How many slots may be used, where that is known.
        self.is_stateful = False  # Whether an episode was seen to depend on more than its seed.
        self.instances_differ: bool | None = None  # If so, each episode has one of its own.
        self.has_rivals: bool | None = None  # Whether a team's agents play against each other.
        self.is_surveyed = False  # Whether random play has been asked that.
        self.num_envs = 1  # Of a vector that takes it.
        self._opening = (wanted, render_mode)
        self._open_host = open_host
        self._hosts = hosts
        self._handles: dict[int, Handle] = {}
        self._made: set[int] = set()
        self._seconds_building = 0.0

    def open(self, slot: int, seed: int) -> Opened:
        """Gives it an instance for the episode with this seed, unless it has one."""
        opened: Opened = self.call(slot, "open", seed, self.num_envs, False)
        self._seconds_building += opened.seconds
        self._made.add(slot)
        return opened

    def has(self, slot: int, seed: int) -> bool:
        """Whether to use this slot. It is given an instance now, if that is worth it and works."""
        if self.most is not None and slot >= self.most:
            return False
        if slot and slot not in self._made and self._seconds_building > _MOST_SECONDS_BUILDING:
            return False
        if slot not in self._made:
            try:
                self.open(slot, seed)
            except SlotError:
                if not slot:
                    raise
                self.most = slot  # Perhaps it takes only so many clients.
                return False
        return True

    def start(self, slot: int, seed: int) -> tuple[Arrays, bool]:
        """The first observation, and whether the environment has a time limit."""
        return self.call(slot, "start", seed, self.num_envs, bool(self.instances_differ))

    def call(self, slot: int, method: str, *arguments: Any) -> Any:
        """A method of `EpisodeEnvs` that takes a slot first."""
        return self._ask({slot % self._hosts: ([slot], (method, slot, *arguments))})[0]

    def step(self, actions: Mapping[int, Arrays]) -> dict[int, StepResult]:
        shares: dict[int, dict[int, Arrays]] = defaultdict(dict)
        for slot, action in actions.items():
            shares[slot % self._hosts][slot] = action
        answers = self._ask({host: (list(own), ("step", own)) for host, own in shares.items()})
        return {slot: result for answer in answers for slot, result in answer.items()}

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments with which the instances are made."""
        return self._ask({0: ([], ("arguments",))})[0]

    def close(self) -> None:
        """It can be used again, with new instances."""
        handles, self._handles = list(self._handles.values()), {}
        self._made.clear()
        close_all(handles)

    def _ask(self, requests: dict[int, tuple[list[int], tuple[Any, ...]]]) -> list[Any]:
        """Sends each host its request, which concerns the slots listed with it."""
        for host, (_, request) in requests.items():
            if host not in self._handles:
                self._handles[host] = self._open_host()
                self._handles[host].call("open_episodes", *self._opening)
            self._handles[host].send(f"episodes.{request[0]}", *request[1:])
        answers, errors = [], []
        for host, (slots, _) in requests.items():
            try:
                answers.append(self._handles[host].answer())
            except RlappError as error:
                errors.append(self._blame(host, slots, error))
        if errors:
            raise errors[0]
        return answers

    def _blame(self, host: int, slots: list[int], error: RlappError) -> RlappError:
        if not (isinstance(error, EnvError) and self._handles[host].is_lost):
            return error
        close_all([self._handles.pop(host)])
        lost = SlotError(str(error))
        lost.slots = slots
        return lost
