"""`rlapp train`."""

import json
import logging
import sys
from contextlib import closing, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlapp.cli.options import (
    AGENT_METAVAR,
    PATH,
    collect_overrides,
    constraint_option,
    dataset_option,
    env_kwarg_option,
    json_option,
    run_dir_option,
    set_option,
    steps_option,
    trust_option,
)
from rlapp.cli.progress import ProgressDisplay
from rlapp.cli.wrapping import beside, fill
from rlapp.system.paths import quoted

if TYPE_CHECKING:
    from rlapp.runs.diagnosis.report import Finding
    from rlapp.runs.training.callbacks import TrainResult

logger = logging.getLogger(__name__)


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
@dataset_option
@constraint_option
@click.option("--baseline", metavar="random|MODULE:FUNCTION", help="A rule to compare with.")
@click.option(
    "--resume",
    type=PATH,
    metavar="RUN_DIR",
    help="Go on with a run, from where it stopped.",
)
@trust_option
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
    trust: bool,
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
    request = Request(target, overrides, run_dir, resume, trust=trust, on_progress=display)
    if print_config:
        from rlapp.configs.loader import to_toml
        from rlapp.envs.vector.instances import Instances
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
    from rlapp.runs.evaluation.limits import ConstraintResult, with_value
    from rlapp.runs.storage.lookup import find_checkpoint
    from rlapp.runs.training.rules import ENDINGS

    def labelled(label: str, text: str) -> str:
        return beside(f"{label:<13}", text)

    speed = f"{result.steps_per_second:,.0f} a second, with compiling and evaluation"
    lines = [
        "\n" + fill(f"The run ended because {ENDINGS[result.status]}."),
        labelled("Steps", f"{result.steps:,} in {result.seconds:,.1f} s ({speed})"),
    ]
    try:
        best = find_checkpoint(result.run_dir)
    except RlappError:  # A cluster's worker may not see the chief's folder.
        best = None
    if result.eval_return is not None:
        is_game = best and best.description.has_opponents
        opponent = f", against {best.unchecked_config.eval.opponent}" if best and is_game else ""
        name = "mean return" if not best or best.unchecked_config.has_env else "estimated return"
        lines.append(labelled("Last eval", f"{name} {result.eval_return:,.5g}{opponent}"))
    if best is None:
        return "\n".join(lines)
    if best.score is not None:
        metric = best.score_name
        metric = metric if "/" in metric else metric.replace("_", " ")
        # Without its score: the highest of many is too high, and `eval` plays other episodes.
        lines.append(labelled("Best", f"at step {best.steps:,}, by {metric}"))
    scores, rule = best.progress.get("baseline"), best.unchecked_config.baseline
    if scores:
        limits = ", and does not keep the limits" * (not scores.get("baseline/holds", 1))
        text = f"{rule} has a mean return of {scores['baseline/mean_reward']:,.5g}{limits}"
        lines.append(labelled("Baseline", text))
    for found in (ConstraintResult(**each) for each in result.constraints):
        lines.append(labelled("Limit", f"{found.constraint} {found.verdict}{with_value(found)}"))
    if not all(each["holds"] for each in result.constraints):
        lines.append(fill("No checkpoint kept the limits, so the best is only the nearest."))
    folder, findings = quoted(result.run_dir), _findings(result)
    if result.status != "diverged":
        commands = [f"rlapp train --resume {folder}"] if result.status == "interrupted" else []
        looks = [
            *["eval"] * best.unchecked_config.has_env,
            "report",
            *["watch"] * can_watch,
            *["play"] * (best.description.players == 2),
        ]
        commands += [
            f"rlapp {look} {folder}" for look in looks + ["diagnose"] * (len(findings) > 1)
        ]
        commands.append(f"tensorboard --logdir {folder}")
        lines += ["\nNext:", *(f"  {command}" for command in commands)]
    return "\n".join([*lines, *(f"\n{finding}" for finding in findings[:1])])


def _findings(result: "TrainResult") -> "list[Finding]":
    try:
        from rlapp.runs.diagnosis.diagnose import findings_of
        from rlapp.runs.diagnosis.history import read_history

        return findings_of(read_history(result.run_dir))
    except Exception as error:  # The run is saved, and its result must still be printed.
        logger.warning("The run could not be diagnosed: %r", error)
        return []
