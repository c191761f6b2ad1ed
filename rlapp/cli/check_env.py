"""`rlapp check-env`: what is right and wrong with an environment, before any training."""

import itertools
import warnings

import click

from rlapp.cli.findings import show_findings
from rlapp.cli.options import collect_overrides, env_kwarg_option, set_option, trust_option
from rlapp.errors import EnvError


@click.command("check-env")
@click.argument("target", metavar="ID")
@env_kwarg_option
@set_option
@trust_option
def command(
    target: str, assignments: tuple[str, ...], env_kwargs: tuple[str, ...], trust: bool
) -> None:
    """Check an environment, and say how to mend what is wrong.

    ID is a Gymnasium id, module:Id-v0, module:Class or a .py file. A preset or a .toml file is
    checked with its wrappers. With `--set compiled_env=module:Class`, that compiled copy is
    compared with ID step by step.
    The exit status is 1 if a fault would stop training; warnings leave it 0.
    """
    from rlapp.configs.loader import resolve
    from rlapp.envs.checks.thorough import check_env
    from rlapp.envs.make.builder import EnvBuilder
    from rlapp.envs.training_checks import check_structure, check_training_form
    from rlapp.envs.vector.instances import Instances
    from rlapp.runs.evaluation.frames import prepare_to_render, render_frame
    from rlapp.runs.storage.trust import require_trusted_target

    overrides = collect_overrides(assignments, env_kwargs)
    require_trusted_target(target, overrides, trust)
    config = resolve(target, overrides=overrides)
    builder = EnvBuilder.from_config(config)
    prepare_to_render(builder)
    with Instances() as instances, warnings.catch_warnings():
        instances.follow(config)
        warnings.filterwarnings("ignore", message=".*not in the possible render_modes")
        more = check_training_form(config, builder, instances)
        more = itertools.chain(check_structure(config, builder, instances), more)
        findings = check_env(builder, config.num_envs, render_frame, config.exclusive, more)
        if not show_findings(builder.name, findings, "train on"):
            raise EnvError(f"{builder.name} cannot be trained on until the fault above is mended.")
