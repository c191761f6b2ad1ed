"""Opens a run's environments as the kind that steps them fastest."""

from collections.abc import Callable
from functools import partial

from rlapp.core.environment import Environment
from rlapp.envs.compiled.registry import find_twin
from rlapp.envs.hosted.bridge import HostedEnv
from rlapp.envs.hosted.instances import Instances
from rlapp.envs.hosted.recipe import EnvRecipe


def open_environment(
    recipe: EnvRecipe,
    instances: Instances,
    *,
    stream: int,
    cores: int,
    before_step: Callable[[], None] = lambda: None,
) -> Environment:
    """One replica's batch, which stays open as long as `instances`.

    `before_step` may raise to abandon a rollout, where that is slow enough to be worth it.
    """
    config = instances.config
    is_changed = (
        recipe.factory or recipe.wrappers or recipe.reward_weights or recipe.frame_stack > 1
    )
    if config.compiled_env and not is_changed:
        twin = find_twin(recipe.env, dict(recipe.env_kwargs), config.num_envs)
        if twin is not None:
            return twin
    pool = instances.open_pool(recipe, stream, cores)
    return HostedEnv(pool, before_step, partial(instances.take_back, pool))
