"""Opens a run's environments as the kind that steps them fastest."""

from collections.abc import Callable
from contextlib import ExitStack

from rlapp.configs.schema import Config
from rlapp.core.environment import Environment
from rlapp.envs.compiled.registry import find_twin
from rlapp.envs.hosted.bridge import HostedEnv
from rlapp.envs.hosted.pool import EnvPool
from rlapp.envs.hosted.probe import Probe
from rlapp.envs.hosted.recipe import EnvRecipe


def open_environment(
    recipe: EnvRecipe,
    found: Probe,
    config: Config,
    resources: ExitStack,
    *,
    stream: int,
    cores: int,
    before_step: Callable[[], None] = lambda: None,
) -> Environment:
    """One replica's batch, which stays open as long as `resources`.

    `before_step` may raise to abandon a rollout, where that is slow enough to be worth it.
    """
    if config.compiled_env and not (recipe.factory or recipe.wrappers or recipe.frame_stack > 1):
        twin = find_twin(recipe.env, dict(recipe.env_kwargs), config.num_envs)
        if twin is not None:
            return twin
    pool = EnvPool(
        recipe,
        config.num_envs,
        seed=config.seed,
        stream=stream,
        num_workers=config.num_workers,
        timeout=config.env_timeout,
        cores=cores,
        found=found,
    )
    resources.callback(pool.close)
    return HostedEnv(pool, before_step)
