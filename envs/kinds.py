"""Opens a run's environments as the kind that steps them fastest."""

import logging

from rlapp.configs.agent_lookup import agent_title, built_in_agents
from rlapp.configs.schema import Config
from rlapp.configs.search_settings import SearchSettings
from rlapp.core.environment import Environment
from rlapp.envs.adapters.shim import NO_RESET_OPTIONS
from rlapp.envs.checks.probe import Probe, opened
from rlapp.envs.compiled.batch import CompiledBatch
from rlapp.envs.compiled.comparison import DifferenceError, compare
from rlapp.envs.compiled.opening import NeedsJaxError, open_copy, open_own
from rlapp.envs.compiled.registry import find_builtin_copy
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.errors import EnvError, UsageError

logger = logging.getLogger(__name__)

STEPPED_BY_JAX = "So JAX steps it from Python, which is slower."


def open_environment(
    builder: EnvBuilder,
    instances: Instances,
    *,
    stream: int,
    cores: int,
    actors_act: bool = False,
    may_compile: bool = True,
    with_state: bool = False,
) -> Environment:
    """One replica's batch, which stays open as long as `instances`.

    If `actors_act`, each actor of a Python environment will have its own copy of the policy.
    """
    config, found = instances.config, instances.check(builder)
    if compiled := _open_for_training(builder, instances, stream == 0, may_compile):
        return compiled
    if config.agent_settings.needs_rules:
        raise no_rules(config, builder)
    pool = instances.open_pool(builder, stream, cores, actors_act, with_state)
    if found.trains_as and builder.changes:
        pool.summary += f", stepped one by one because of {builder.changes[0]}"
    return pool


def _open_for_training(
    builder: EnvBuilder, instances: Instances, is_first: bool, may_compile: bool
) -> CompiledBatch | None:
    """The compiled form, if it is the user's own task."""
    config, found = instances.config, instances.check(builder)
    plans, is_copy = config.agent_settings.needs_rules, isinstance(config.compiled_env, str)
    require_no_options(config, builder, found)
    if builder.reset_options:  # A built-in copy starts its episodes as without them.
        return None
    try:
        batch = open_compiled(config, builder, found) if may_compile else None
    except NeedsJaxError as cause:
        if plans or is_copy:
            raise
        if is_first:
            logger.warning("%s %s", cause, STEPPED_BY_JAX)
        return None
    if batch and is_copy:
        _require_true_copy(batch, builder, instances)
    if batch and plans and (secrets := batch.planning_rules.secrets):
        raise UsageError(
            f"{secrets} Use --agent {_learner_of_rules()}, which sees only the observation, or "
            "show that state in the observation. If the observation does determine it, give the "
            "environment a `state_from`."
        )
    return batch


def require_no_options(config: Config, builder: EnvBuilder, found: Probe) -> None:
    """Refuses `reset_options` that a compiled environment or copy would have to take."""
    is_evaluated_here = config.eval.episodes and not config.eval.env
    has_options = builder.reset_options or (config.eval.reset_options and is_evaluated_here)
    # A wrapper may take them. If it passes them on, the shim refuses them.
    if has_options and found.trains_as == "compiled" and not builder.wrappers:
        raise UsageError(f"{builder.name} is given options, but {NO_RESET_OPTIONS}")
    if isinstance(config.compiled_env, str) and builder.reset_options:
        raise UsageError(
            f"compiled_env={config.compiled_env} would train without reset_options, as its "
            "`reset` takes none. Give those values to both as `env_kwargs`, or drop one of the two "
            "settings."
        )


def _require_true_copy(copy: CompiledBatch, builder: EnvBuilder, instances: Instances) -> None:
    try:
        with opened(builder) as original:
            compare(copy, original)
    except DifferenceError as difference:
        raise EnvError(
            f"The copy {copy.rules.name} differs from {builder.name}, so training on it would "
            f"learn another task. {difference}\nMend the copy, or set compiled_env=false."
        ) from None
    except EnvError as error:  # Of an original that is known to fail now and then.
        if not instances.restarts.spend(str(error)):
            raise


def open_compiled(config: Config, builder: EnvBuilder, found: Probe) -> CompiledBatch | None:
    if isinstance(config.compiled_env, str):
        return open_copy(config, builder, found)
    if not config.compiled_env or builder.changes:
        return None
    if found.trains_as == "compiled":
        return open_own(config, builder, found)
    return (
        None
        if builder.factory
        else find_builtin_copy(builder.env, dict(builder.env_kwargs), config.num_envs)
    )


def no_rules(config: Config, builder: EnvBuilder) -> UsageError:
    settings = [*builder.changes, *["compiled_env=false"] * (not config.compiled_env)]
    settings += ["reset_options"] * bool(builder.reset_options)
    mend = f"Drop {settings[0]}" if settings else "Write it as an `rlapp.CompiledEnv`"
    return UsageError(
        f"{agent_title(config.agent)} searches with the real rules, and those of {builder.name} "
        f"are not compiled. {mend}, or use --agent {_learner_of_rules()}, which learns them."
    )


def _learner_of_rules() -> str:
    return built_in_agents(lambda x: issubclass(x, SearchSettings) and not x.needs_rules)[0]
