"""Opens a run's environments as the kind that steps them fastest."""

from collections.abc import Callable
from functools import partial

from rlapp.core.environment import Environment
from rlapp.envs.batched.pool import BatchPool, trains_as_batch
from rlapp.envs.compiled.opening import open_copy, open_own
from rlapp.envs.compiled.registry import find_twin
from rlapp.envs.hosted.bridge import HostedEnv
from rlapp.envs.hosted.instances import Instances
from rlapp.envs.hosted.pool import Pool
from rlapp.envs.hosted.recipe import EnvRecipe


def open_environment(
    recipe: EnvRecipe,
    instances: Instances,
    *,
    stream: int,
    cores: int,
    before_step: Callable[[], None] = lambda: None,
    was_hosted: bool = False,
) -> Environment:
    """One replica's batch, which stays open as long as `instances`.

    `before_step` may raise to abandon a rollout, where that is slow enough to be worth it. A run
    that `was_hosted` stays so, as its episodes were saved in that form.
    """
    config, found = instances.config, instances.check(recipe)
    if isinstance(config.compiled_env, str):
        return open_copy(config, recipe, found)
    has_rules = found.trains_as == "compiled"
    if config.compiled_env and not (recipe.changes or was_hosted):
        if has_rules:
            return open_own(config, recipe, found)
        if not recipe.factory and (
            twin := find_twin(recipe.env, dict(recipe.env_kwargs), config.num_envs)
        ):
            return twin
    pool: Pool
    if trains_as_batch(recipe, found):
        pool = instances.open_as(BatchPool, recipe, stream)
    else:
        pool = instances.open_pool(recipe, stream, cores)
    env = HostedEnv(pool, before_step, partial(instances.take_back, pool))
    if found.trains_as and recipe.changes:
        env.summary += f", stepped one by one because of {recipe.changes[0]}"
    return env
