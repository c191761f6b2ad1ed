"""What a trained policy and a baseline share: the environment that they play in."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from rlapp.configs.schema import Config
from rlapp.core.spaces import EnvDescription
from rlapp.envs.hosted.instances import Instances
from rlapp.envs.hosted.recipe import EnvRecipe

EnvFactory = Callable[..., Any]  # Makes an environment of any kind.


class PolicyBase:
    config: Config
    description: EnvDescription
    env: str | EnvFactory | None  # Stands in for the config's.
    instances: Instances | None = None  # Those of a run in progress.
    device = "/CPU:0"
    stochastic = False  # Whether it samples its actions, unless it is told not to.

    @property
    def device_name(self) -> str:
        """As `load` takes it."""
        return "gpu" if "GPU" in self.device else "cpu"

    @cached_property
    def recipe(self) -> EnvRecipe:
        return self.recipe_for(None, {})

    def recipe_for(self, env: str | EnvFactory | None, env_kwargs: Mapping[str, Any]) -> EnvRecipe:
        return EnvRecipe.for_evaluation(self.config, self.env if env is None else env, env_kwargs)

    @contextmanager
    def opened_instances(self) -> Iterator[Instances]:
        with nullcontext(self.instances) if self.instances else Instances() as instances:
            instances.follow(self.config)
            yield instances
