"""What a trained policy and a baseline share: the environment that they play in."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from rlapp.configs.schema import Config
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.runs.storage.trust import require_trusted
from rlapp.spaces.description import EnvDescription

EnvFactory = Callable[..., Any]  # Makes an environment of any kind.


class PolicyBase:
    config: Config
    description: EnvDescription
    env: str | EnvFactory | None  # Stands in for the config's.
    instances: Instances | None = None  # Those of a run in progress.
    stored_in: Path | None = None  # The checkpoint that `config` is from, if it is from one.
    device_name = "cpu"  # As `load` takes it.
    stochastic = False  # Whether it samples its actions, unless it is told not to.

    def samples(self, stochastic: bool | None) -> bool:
        return self.stochastic if stochastic is None else bool(stochastic)

    @cached_property
    def builder(self) -> EnvBuilder:
        """The environment that it was trained in."""
        return self.trusted(EnvBuilder.for_evaluation(self.config, self.env, {}))

    def builder_for(
        self, env: str | EnvFactory | None, env_kwargs: Mapping[str, Any]
    ) -> EnvBuilder:
        """The environment to score it in: the held-out one, except where the arguments overrule."""
        config, held_out = self.config, self.config.eval
        if env is None and not (self.instances and held_out.env):
            env = self.env
        if not held_out.env:
            arguments = config.env_kwargs | held_out.env_kwargs
            config = config.model_copy(update={"env_kwargs": arguments})
        elif env in (None, held_out.env):
            env, env_kwargs = held_out.env, {**held_out.env_kwargs, **env_kwargs}
        return self.trusted(EnvBuilder.for_evaluation(config, env, env_kwargs))

    def fitted_to(self, builder: EnvBuilder, instances: Instances) -> Self:
        """Itself, or a copy that takes as many rows as the sets of that environment have."""
        return self

    def trusted(self, builder: EnvBuilder) -> EnvBuilder:
        """Refuses it, if it would call a stranger's choice of function."""
        if self.stored_in:
            used = [builder.name, *(name for name, _ in builder.wrappers)]
            require_trusted(self.config, used, self.stored_in)
        return builder

    @contextmanager
    def opened_instances(self) -> Iterator[Instances]:
        with nullcontext(self.instances) if self.instances else Instances() as instances:
            instances.follow(self.config)
            yield instances
