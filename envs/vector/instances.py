"""The one owner of an environment's instances: for checks, training, evaluation and video.

It makes few and reuses them. With `exclusive`, it never has two open, and keeps other rlapp
processes of this machine waiting.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

from rlapp.configs.schema import Config
from rlapp.envs.checks.probe import IGNORES_SEED, INSTANCES_DIFFER, Probe
from rlapp.envs.faults import ResetError, briefly
from rlapp.envs.global_randomness import OwnRandomness
from rlapp.envs.make.builder import EnvBuilder, SeveralAgentsError
from rlapp.envs.placement import Placement, plan_processes
from rlapp.envs.vector.actor import Seeds
from rlapp.envs.vector.eval_envs import EvalEnvs
from rlapp.envs.vector.exclusive import hold_exclusively
from rlapp.envs.vector.handles import Handle, LocalHandle, WorkerHandle, close_all
from rlapp.envs.vector.pool import ActorPool, rows_of_instance
from rlapp.envs.vector.restarts import Restarts
from rlapp.errors import EnvError, UsageError
from rlapp.spaces.description import EnvDescription
from rlapp.system.processes import available_cores

logger = logging.getLogger(__name__)

_MOST_CHECKS = 5  # Of an environment that may be restarted, and fails the quick check.
_FREE_CHECKS, _FREE_SECONDS = 3, 20.0  # Those that a `reset` or a worker may fail in any run.


class Instances:
    """Enter it before use, and leave it on the same thread."""

    def __init__(self) -> None:
        self.restarts = Restarts()
        self._resources = contextlib.ExitStack()
        self._config: Config | None = None
        self._probes: list[tuple[EnvBuilder, bool, Probe]] = []
        self._kept: list[EvalEnvs] = []  # From one evaluation to the next.
        self._pools: list[ActorPool] = []
        self._holds_lock = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def follow(self, config: Config) -> None:
        """Takes its workers, timeout, restarts and `exclusive` from `config`."""
        self._config, self.restarts.allowed = config, config.recovery.env_restarts
        if config.exclusive and not self._holds_lock:
            self._resources.enter_context(hold_exclusively(config.env, config.env_kwargs))
            self._holds_lock = True

    @property
    def config(self) -> Config:
        assert self._config is not None
        return self._config

    def check(self, builder: EnvBuilder) -> Probe:
        """The quick check, made once for each builder. In a worker, a crash or hang is survived."""
        exclusive = self.config.exclusive
        if found := self._known(builder):
            return found
        faults, deadline = list[EnvError](), time.monotonic() + _FREE_SECONDS
        for attempt in range(1, _MOST_CHECKS + 1):
            handle = self._handle(builder, in_worker=self.config.num_workers not in ("auto", 0))
            try:
                found = handle.call("probe", exclusive, (attempt - 1) * 1000)
                break
            except EnvError as error:
                is_free = attempt < _FREE_CHECKS and time.monotonic() < deadline
                if is_free and (isinstance(error, ResetError) or handle.is_lost):
                    faults.append(error)
                elif attempt == _MOST_CHECKS or not self.restarts.spend(str(error)):
                    raise next(iter(faults), error) from error.__cause__
            finally:
                close_all([handle])
        assert found is not None
        if faults:
            logger.warning("The quick check tried another instance, as %s", briefly(faults[0]))
        self._probes.append((builder, exclusive, found))
        return found

    def is_duel(self, config: Config, factory: Callable[..., Any] | None) -> bool:
        """Whether it is a PettingZoo game for self-play, though `config` names another agent."""
        self.follow(config)
        if config.roles:
            return False
        builder = EnvBuilder.from_config(config, factory)
        try:
            return self.check(builder).is_duel
        except SeveralAgentsError:  # In self-play, wrappers do work.
            return self.check(
                replace(builder, wrappers=(), frame_stack=1, reward_weights=())
            ).is_duel

    def open_pool(
        self,
        builder: EnvBuilder,
        stream: int,
        cores: int,
        actors_act: bool = False,
        with_state: bool = False,
    ) -> ActorPool:
        """One replica's training environments. If `actors_act`, each has a copy of the policy."""
        config, found = self.config, self.check(builder)
        recorded = replace(found.description, info_keys=tuple(x.key for x in config.limits))
        if recorded.team and not with_state:
            recorded = replace(recorded, team=replace(recorded.team, state_size=0))
        if not self._pools:
            self._resources.enter_context(OwnRandomness().seeded(config.seed))
            if not found.repeatable:
                logger.warning(
                    "%s starts differently from the same seed, so this run cannot be repeated or "
                    "resumed exactly. %s",
                    *(builder.name, IGNORES_SEED),
                )
            if found.instances_differ:
                logger.warning("%s: its %s", builder.name, INSTANCES_DIFFER)
        pool = ActorPool(
            builder,
            replace(found, description=recorded),
            Seeds(config.seed, stream),
            (config.agent_settings.rollout_steps, config.num_envs),
            self._placement(builder, found, cores, actors_act),
            config.env_timeout,
            self.restarts,
        )
        self._resources.callback(pool.close)
        self._pools.append(pool)
        return pool

    def _placement(
        self, builder: EnvBuilder, found: Probe, cores: int, actors_act: bool
    ) -> Placement:
        config, workers = self.config, self.config.num_workers
        if workers != "auto":
            return Placement(workers, not workers, may_spin=workers < cores)
        if config.exclusive:
            return Placement(0, True)
        count = config.num_envs // (rows_of_instance(builder, found, config.num_envs) or 1)
        if config.overlap and actors_act and cores > 1:  # The update has this process's core.
            return Placement(cores - 1, False, is_optional=True)
        apart = config.agent_settings.rollout_steps if actors_act else 1
        return plan_processes(
            found.step_seconds, count, cores, apart, config.steps / config.num_envs
        )

    @contextlib.contextmanager
    def eval_envs(
        self, builder: EnvBuilder, wanted: EnvDescription, render_mode: str | None = None
    ) -> Iterator[EvalEnvs]:
        """Instances to play whole episodes on."""
        with OwnRandomness().seeded(0):
            if self.config.exclusive and self._pools:
                with self._in_place_of_training(builder, wanted, render_mode) as lent:
                    yield lent
                return
            envs = next((x for x in self._kept if x.purpose == (builder, render_mode)), None)
            if envs is None:
                envs = self._new_envs(builder, wanted, render_mode)
                self._resources.callback(envs.close)
                self._kept.append(envs)
            try:
                yield envs
            except BaseException:
                envs.close()
                raise
            if self.config.exclusive:
                envs.close()

    @contextlib.contextmanager
    def _in_place_of_training(
        self, builder: EnvBuilder, wanted: EnvDescription, render_mode: str | None
    ) -> Iterator[EvalEnvs]:
        """Training's own instance serves if it can, and is closed if not."""
        [pool] = self._pools
        found = self.check(pool.builder)
        if (
            pool.is_as_made  # Evaluation sees no curriculum.
            and not (pool.may_idle or found.instances_differ or found.unfit)
            and (builder, render_mode) == (pool.builder, None)
        ):
            yield EvalEnvs(builder, wanted, None, pool.lend, processes=1, most=1)
            return
        pool.lend().call("actor.vector.close")
        with contextlib.closing(self._new_envs(builder, wanted, render_mode)) as envs:
            yield envs

    def _new_envs(self, builder: EnvBuilder, wanted: EnvDescription, mode: str | None) -> EvalEnvs:
        config, workers = self.config, self.config.num_workers
        if workers == "auto":  # Workers, where training has all its environments in them.
            found = self._known(builder)
            seconds = found.step_seconds if found and not config.exclusive else 0.0
            planned, local, *_ = plan_processes(seconds, config.num_envs, available_cores())
            workers = 0 if local else planned
        assert isinstance(workers, int)

        def open_handle() -> Handle:
            try:
                return self._handle(builder, in_worker=bool(workers))
            except UsageError:  # A factory that was given only to evaluate may not be picklable.
                return self._handle(builder, in_worker=False)

        return EvalEnvs(
            builder, wanted, mode, open_handle, max(workers, 1), 1 if config.exclusive else None
        )

    def _handle(self, builder: EnvBuilder, in_worker: bool) -> Handle:
        return WorkerHandle(builder, self.config.env_timeout) if in_worker else LocalHandle(builder)

    def _known(self, builder: EnvBuilder) -> Probe | None:
        wanted = (builder, self.config.exclusive)
        return next((found for *key, found in self._probes if tuple(key) == wanted), None)
