"""`rlapp train`."""

import json
import logging
import shlex
import sys
from contextlib import closing, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlapp.cli.options import (
    AGENT_METAVAR,
    collect_overrides,
    env_kwarg_option,
    json_option,
    run_dir_option,
    set_option,
    steps_option,
)
from rlapp.cli.progress import ProgressDisplay

if TYPE_CHECKING:
    from rlapp.runs.training.callbacks import TrainResult


@click.command("train")
@click.argument("target", required=False)
@click.option("--agent", metavar=AGENT_METAVAR, help="[default: the first of these that fits]")
@steps_option
@click.option("--seed", type=int, metavar="N", help="Decides all randomness.  [default: 0]")
@run_dir_option
@set_option
@env_kwarg_option
@click.option("--device", metavar="auto|cpu|gpu", help="[default: a GPU if there is one]")
@click.option("--replicas", type=int, metavar="N", help="Train on N devices of this machine.")
@click.option("--init-from", metavar="PATH", help="Start from the weights of a run or checkpoint.")
@click.option("--demonstrations", metavar="DIR|ID", help="Clone a Minari dataset's episodes first.")
@click.option(
    "--resume",
    type=click.Path(path_type=Path),
    metavar="RUN_DIR",
    help="Go on with a run, exactly where it stopped.",
)
@click.option("--print-config", is_flag=True, help="Print the resolved settings, and stop.")
@json_option
@click.option(
    "--verbose",
    is_flag=True,
    help="Show TensorFlow's own messages, and where a failing op was made.",
)
def command(
    target: str | None,
    run_dir: Path | None,
    assignments: tuple[str, ...],
    env_kwargs: tuple[str, ...],
    resume: Path | None,
    print_config: bool,
    as_json: bool,
    verbose: bool,
    **flags: Any,
) -> None:
    """Train a policy.

    TARGET is a preset (see `rlapp list`), a Gymnasium id such as LunarLander-v3 or
    my_module:MyEnv-v0, a class as my_module:MyEnv, a .py file, or a .toml file.
    """
    from rlapp.runs.training.launch import launch
    from rlapp.runs.training.request import Request

    if verbose:
        logging.getLogger("rlapp").setLevel(logging.DEBUG)
    display = ProgressDisplay()
    overrides = collect_overrides(assignments, env_kwargs, **flags)
    request = Request(target, overrides, run_dir, resume, on_progress=display)
    if print_config:
        from rlapp.configs.loader import to_toml
        from rlapp.envs.hosted.instances import Instances
        from rlapp.runs.training.plan import requested_config

        with redirect_stdout(sys.stderr), Instances() as instances:
            config = requested_config(request, instances)
        click.echo(to_toml(config), nl=False)
        return
    # An environment's own prints must not spoil the result.
    with redirect_stdout(sys.stderr), closing(display):
        result = launch(request)
    click.echo(_summary(result, request.can_watch), err=True)
    if as_json:
        # After a hang-up there is no terminal to print on.
        with suppress(OSError) if result.status == "interrupted" else nullcontext():
            click.echo(json.dumps(result.to_dict(), allow_nan=False))
    if result.status == "interrupted":
        sys.exit(128 + request.signals.number)
    if result.status == "diverged":
        sys.exit(1)


def _summary(result: "TrainResult", can_watch: bool) -> str:
    from rlapp.errors import RlappError
    from rlapp.runs.storage.lookup import find_checkpoint
    from rlapp.runs.training.rules import ENDINGS

    lines = [
        f"\nThe run ended because {ENDINGS[result.status]}.",
        f"{'Steps':<13}{result.steps:,} in {result.seconds:,.1f} s "
        f"({result.steps_per_second:,.0f} a second, with compiling and evaluation)",
    ]
    if result.eval_return is not None:
        lines.append(f"{'Last eval':<13}mean return {result.eval_return:,.5g}")
    try:
        best = find_checkpoint(result.run_dir)
    except RlappError:  # A cluster's worker may not see the chief's folder.
        return "\n".join(lines)
    if best.score is not None:
        metric = best.score_name
        metric = metric if "/" in metric else metric.replace("_", " ")
        lines.append(f"{'Best':<13}{metric} {best.score:,.5g}, at step {best.steps:,}")
    if result.status == "diverged":
        lines.append("Train again with a lower learning rate, or with --set recovery.rollbacks=3.")
        return "\n".join(lines)
    folder = shlex.quote(str(result.run_dir))
    commands = [f"rlapp train --resume {folder}"] if result.status == "interrupted" else []
    looks = ["eval", *["watch"] * can_watch, *["play"] * (best.description.players == 2)]
    commands += [f"rlapp {look} --checkpoint {folder}" for look in looks]
    commands.append(f"tensorboard --logdir {folder}")
    return "\n".join([*lines, "\nNext:", *(f"  {line}" for line in commands)])
