"""Opens a user's compiled environment for training: on its own, or as the copy of another."""

from contextlib import closing
from typing import Any

from rlapp.configs.schema import Config
from rlapp.envs.adapters.shim import NO_TIME_LIMIT, PureShim
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.probe import Probe
from rlapp.envs.compiled.batch import CompiledBatch
from rlapp.envs.compiled.refusals import calls_libraries, require_compilable
from rlapp.envs.compiled.rules import Rules
from rlapp.envs.faults import CompileError
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import UsageError
from rlapp.spaces.stored import same_spaces, side_by_side


class NeedsJaxError(CompileError):
    """JAX can step the environment, and TensorFlow cannot."""


def open_own(config: Config, builder: EnvBuilder, found: Probe) -> CompiledBatch:
    with closing(builder.make()) as env:
        shim: Any = env.unwrapped
        return _batch_of(shim, builder.name, config, found, shim.time_limit)


def open_copy(config: Config, original: EnvBuilder, found: Probe) -> CompiledBatch:
    """The copy gets its original's arguments and time limit."""
    name = str(config.compiled_env)
    if original.changes:
        raise UsageError(
            f"compiled_env={name} would train without {original.changes[0]}, which needs Python. "
            "Make that change inside both environments, or drop one of the two settings."
        )
    kwargs = original.arguments() | {"max_episode_steps": found.time_limit or NO_TIME_LIMIT}
    kwargs.pop("render_mode", None)
    builder = EnvBuilder(name, kwargs)
    with closing(builder.make()) as env:
        if not isinstance(env, PureShim):
            raise UsageError(
                f"compiled_env is {name}, which is not compiled. Name a subclass of "
                "`rlapp.CompiledEnv`, or a JAX environment."
            )
        own = env.declared or EnvAdapter(env, name).description
        if not same_spaces(own, found.description):
            raise UsageError(
                f"{name} is no copy of {original.name}: their spaces or masks differ."
                + side_by_side(original=found.description, copy=own)
            )
        batch = _batch_of(env, name, config, found, found.time_limit)
    batch.summary = f"compiled, as {name}"
    return batch


def _batch_of(
    shim: Any, name: str, config: Config, found: Probe, time_limit: int | None
) -> CompiledBatch:
    rules = Rules(shim.compiled(), found.description, name)
    if shim.declared:  # TensorFlow ops, which have not been run yet.
        batch = CompiledBatch(rules, config.num_envs, time_limit)
        require_compilable(batch, xla=config.xla != "never")
        return batch
    try:
        batch = CompiledBatch(rules, config.num_envs, time_limit)
        if calls_libraries(batch):  # Plain XLA code always runs, and a trial takes seconds.
            require_compilable(batch, xla=True)
    except CompileError as error:
        if not (calls := shim.calls_outside_xla()):
            raise NeedsJaxError(str(error)) from error
        raise NeedsJaxError(
            f"{name} cannot be compiled, as TensorFlow's XLA cannot run its {', '.join(calls)}."
        ) from error
    return batch
