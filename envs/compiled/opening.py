"""Opens a user's compiled environment for training: on its own, or as the copy of another."""

from contextlib import closing
from typing import Any

from rlapp.configs.schema import Config
from rlapp.core.stored_spaces import describe, same_spaces
from rlapp.envs.compiled.batch import CompiledBatch
from rlapp.envs.compiled.refusals import require_compilable
from rlapp.envs.compiled.rules import Rules
from rlapp.envs.hosted.adapter import EnvAdapter
from rlapp.envs.hosted.probe import Probe
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.view import NO_TIME_LIMIT, PureView
from rlapp.errors import UsageError


def open_own(config: Config, recipe: EnvRecipe, found: Probe) -> CompiledBatch:
    with closing(recipe.make()) as env:
        view: Any = env.unwrapped
        rules = Rules(view.compiled(), found.description, recipe.name)
        batch = CompiledBatch(rules, config.num_envs, view.time_limit)
        if view.declared:  # It has not been run yet.
            require_compilable(batch, xla=config.xla != "never")
    return batch


def open_copy(config: Config, original: EnvRecipe, found: Probe) -> CompiledBatch:
    """The copy gets its original's arguments and time limit."""
    name = str(config.compiled_env)
    if original.changes:
        raise UsageError(
            f"compiled_env={name} would train without {original.changes[0]}, which needs Python. "
            "Make that change inside both environments, or drop one of the two settings."
        )
    kwargs = original.arguments() | {"max_episode_steps": found.time_limit or NO_TIME_LIMIT}
    kwargs.pop("render_mode", None)
    recipe = EnvRecipe(name, kwargs)
    with closing(recipe.make()) as env:
        if not isinstance(env, PureView):
            raise UsageError(
                f"compiled_env is {name}, which is not compiled. Name a subclass of "
                "`rlapp.CompiledEnv`, or a JAX environment."
            )
        own = env.declared or EnvAdapter(env, name).description
        if not same_spaces(own, found.description):
            raise UsageError(
                f"{name} is no copy of {original.name}: their spaces or masks differ.\n"
                f"  original: {describe(found.description)}\n"
                f"  copy:     {describe(own)}"
            )
        rules = Rules(env.compiled(), found.description, name)
    batch = CompiledBatch(rules, config.num_envs, found.time_limit)
    require_compilable(batch, xla=config.xla != "never")
    batch.summary = f"compiled, as {name}"
    return batch
