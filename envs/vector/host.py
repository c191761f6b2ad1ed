"""Holds one process's instances: a shard of a training batch, or those that play episodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from rlapp.core.env_call import CallError, EnvCall
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.checks.probe import Probe, probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.episode_envs import EpisodeEnvs
from rlapp.envs.vector.layers import Reply
from rlapp.envs.vector.serial import Episode, SerialEnvs, Shard
from rlapp.spaces.description import EnvDescription


class Host:
    """The same calls reach it in this process and in a worker, so their values can be pickled."""

    def __init__(self, builder: EnvBuilder, on_progress: Callable[[], None] = lambda: None) -> None:
        self._builder = builder
        self._on_progress = on_progress
        self.training: Any = None  # The `SerialEnvs`, once there are any.
        self._playing: EpisodeEnvs | None = None

    def probe(self, exclusive: bool, seed: int) -> Probe:
        return probe(self._builder, exclusive, seed)

    def open_shard(self, description: EnvDescription, seed: int, stream: int, rows: range) -> None:
        shard = Shard(self._builder, seed, stream, rows)
        self.training = SerialEnvs(shard, description, self._on_progress)

    def restart(self, episodes: Mapping[int, int], calls: Sequence[EnvCall] = ()) -> None:
        self.training.restart(episodes, calls)

    def start_again(self) -> None:
        self.training.start_again()

    def call(self, call: EnvCall, is_sent: bool) -> list[Reply]:
        """If the replies are to be sent, one that cannot be must not cost the worker its life."""
        replies = self.training.call(call)
        try:
            return cloudpickle.loads(cloudpickle.dumps(replies)) if is_sent else replies
        except Exception as error:
            raise CallError(
                f"The result of {call} cannot be sent from a worker of {self._builder.name}: "
                f"{error}. Return plain data, or set `num_workers=0`."
            ) from error

    def restore(self, episodes: Sequence[Episode]) -> list[int]:
        return self.training.restore(episodes)

    def results(self) -> bytes:
        """What a worker's pool lacks after any call but a step."""
        return bytes(self.training.results.without_finals)

    def take_info(self) -> InfoTotals:
        return self.training.take_info()

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        return self.training.adapters[0].ask(question, *arguments)

    def close_shard(self) -> None:
        """`restore` opens it again."""
        self.training.close()

    def open_episodes(self, wanted: EnvDescription, render_mode: str | None) -> None:
        """If this host has a shard, they borrow its instances."""
        lent = self.training.adapters if self.training else None
        self._playing = EpisodeEnvs(self._builder, wanted, render_mode, self._on_progress, lent)

    def play(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the `EpisodeEnvs`."""
        return getattr(self._playing, method)(*arguments)

    def close(self) -> None:
        for envs in (self._playing, self.training):
            if envs is not None:
                envs.close()
