"""Holds one process's instances: an actor's, or those that play whole episodes."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import cloudpickle

from rlapp.core.env_call import CallError, EnvCall
from rlapp.envs.checks.probe import Probe, probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.actor import Actor
from rlapp.envs.vector.episode_envs import EpisodeEnvs
from rlapp.envs.vector.layers import Reply
from rlapp.spaces.description import EnvDescription


class Server:
    """The same calls reach it in this process and in a worker, so their values can be pickled."""

    def __init__(self, builder: EnvBuilder, on_progress: Callable[[], None]) -> None:
        self._builder = builder
        self._on_progress = on_progress
        self.actor: Any = None
        self.episodes: Any = None

    def serve(self, method: str, *arguments: Any) -> Any:
        """`method` may be a path, such as `actor.collect`."""
        return attrgetter(method)(self)(*arguments)

    def probe(self, exclusive: bool, seed: int) -> Probe:
        return probe(self._builder, exclusive, seed)

    def open_actor(self, *arguments: Any) -> None:
        self.actor = Actor(self._builder, self._on_progress, *arguments)

    def open_episodes(self, wanted: EnvDescription, render_mode: str | None) -> None:
        """If there is an actor, they borrow its instances."""
        self.episodes = EpisodeEnvs(self._builder, wanted, render_mode, self._on_progress)
        if self.actor:
            self.episodes.vector.instances = self.actor.vector.instances

    def apply(self, call: EnvCall, is_sent: bool) -> list[Reply]:
        """If the replies are to be sent, one that cannot be must not cost the worker its life."""
        replies = self.actor.vector.apply(call)
        try:
            return cloudpickle.loads(cloudpickle.dumps(replies)) if is_sent else replies
        except Exception as error:
            raise CallError(
                f"The result of {call} cannot be sent from a worker of {self._builder.name}: "
                f"{error}. Return plain data, or set `num_workers=0`."
            ) from error

    def close(self) -> None:
        for owner in filter(None, (self.episodes, self.actor)):
            owner.vector.close()
