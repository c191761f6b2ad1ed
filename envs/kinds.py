"""Opens a run's environments as the kind that steps them fastest."""

from collections.abc import Callable
from functools import partial

from rlapp.configs.agent_lookup import agent_title, built_in_agents
from rlapp.configs.schema import Config
from rlapp.configs.search_settings import SearchSettings
from rlapp.core.environment import Environment
from rlapp.envs.batched.pool import BatchPool, trains_as_batch
from rlapp.envs.compiled.opening import open_copy, open_own
from rlapp.envs.compiled.registry import find_twin
from rlapp.envs.hosted.bridge import HostedEnv
from rlapp.envs.hosted.instances import Instances
from rlapp.envs.hosted.pool_protocol import Pool
from rlapp.envs.hosted.probe import Probe
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import UsageError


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
    if compiled := open_compiled(config, recipe, found, was_hosted):
        return compiled
    if config.agent_settings.needs_rules:
        raise no_rules(config, recipe)
    pool: Pool
    if trains_as_batch(recipe, found):
        pool = instances.open_as(BatchPool, recipe, stream)
    else:
        pool = instances.open_pool(recipe, stream, cores)
    env = HostedEnv(pool, before_step, partial(instances.take_back, pool))
    if found.trains_as and recipe.changes:
        env.summary += f", stepped one by one because of {recipe.changes[0]}"
    return env


def open_compiled(
    config: Config, recipe: EnvRecipe, found: Probe, was_hosted: bool = False
) -> Environment | None:
    if isinstance(config.compiled_env, str):
        return open_copy(config, recipe, found)
    if not config.compiled_env or recipe.changes or was_hosted:
        return None
    if found.trains_as == "compiled":
        return open_own(config, recipe, found)
    return (
        None if recipe.factory else find_twin(recipe.env, dict(recipe.env_kwargs), config.num_envs)
    )


def no_rules(config: Config, recipe: EnvRecipe) -> UsageError:
    settings = [*recipe.changes, *["compiled_env=false"] * (not config.compiled_env)]
    mend = f"Drop {settings[0]}" if settings else "Write it as an `rlapp.CompiledEnv`"
    learners = built_in_agents(lambda x: issubclass(x, SearchSettings) and not x.needs_rules)
    return UsageError(
        f"{agent_title(config.agent)} searches with the real rules, and those of {recipe.name} are "
        f"not compiled. {mend}, or use --agent {learners[0]}, which learns them."
    )
