"""`rlapp sweep`: seeds x agents x a grid of settings."""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlapp.cli import options
from rlapp.cli.study_display import figure, jobs_option, study_display
from rlapp.cli.tables import format_table
from rlapp.errors import RlappError, UsageError

if TYPE_CHECKING:
    from rlapp.runs.studies.sweep import SweepResult


@click.command("sweep")
@click.argument("target")
@click.option(
    "--seeds",
    type=click.IntRange(min=1),
    default=5,
    metavar="N",
    help="Seeds for each agent and setting.  [default: 5]",
)
@click.option("--agent", "agents", metavar=options.AGENT_METAVAR, multiple=True, help="Repeatable.")
@click.option(
    "--grid",
    "axes",
    multiple=True,
    metavar="KEY=A,B",
    help="Values to compare, such as ppo.epochs=4,8. Repeatable.",
)
@options.steps_option
@options.set_option
@options.env_kwarg_option
@click.option(
    "--target-return",
    type=float,
    metavar="R",
    help="The return to time the runs to.  [default: the config's or the environment's]",
)
@jobs_option
@options.run_dir_option
@options.json_option
def command(
    target: str,
    seeds: int,
    agents: tuple[str, ...],
    axes: tuple[str, ...],
    steps: int | None,
    assignments: tuple[str, ...],
    env_kwargs: tuple[str, ...],
    target_return: float | None,
    jobs: int | None,
    run_dir: Path | None,
    as_json: bool,
) -> None:
    """Compare agents and settings over several seeds.

    TARGET is a preset, a Gymnasium id or a .toml file. Running the same command again finishes
    what is missing.
    """
    from rlapp.runs.studies.sweep import run_sweep
    from rlapp.runs.studies.variants import parse_grid, plan_variants

    if target_return is not None and not math.isfinite(target_return):
        raise UsageError(f"--target-return is {target_return}. Give a finite number.")
    overrides = options.collect_overrides(assignments, env_kwargs, steps=steps)
    variants = plan_variants(target, agents, parse_grid(axes), overrides, target_return)
    with study_display() as on_progress:
        result = run_sweep(variants, seeds, run_dir, jobs, on_progress)

    click.echo(result.to_json() if as_json else _table(result))
    click.echo(
        f"\nThe table is also in {Path(result.run_dir, 'sweep.csv')} and sweep.json. Next:\n"
        f"  rlapp plot {shlex.quote(result.run_dir)} --output curves.png",
        err=True,
    )
    runs = [run for row in result.results for run in row.runs]
    if failed := [f"\n  {run.run_dir}: {run.error}" for run in runs if run.error]:
        raise RlappError(
            f"{len(failed)} of {len(runs)} runs failed, and are left out of the scores. Read "
            f"their train.log; the same command tries them again.{''.join(failed[:10])}"
        )


def _table(result: "SweepResult") -> str:
    from rlapp.runs.studies.names import describe

    first = result.results[0]
    metric = first.metric.removeprefix("eval/") if "/info" in first.metric else "RETURN"
    metric += " (LOWER IS BETTER)" * first.minimize
    rows = [["VARIANT", "RUNS", f"IQM {metric}", "95% INTERVAL", "TARGET", "REACHED"]]
    rows[0] += ["MEDIAN STEPS", "SECONDS"]
    for row in result.results:
        rows.append(
            [
                " ".join([row.agent, *describe(row.settings)]),
                f"{row.finished}/{len(row.runs)}",
                figure(row.iqm),
                " to ".join(map(figure, row.ci95 or [None])),
                figure(row.target_return),
                f"{row.reached}/{row.finished}",
                figure(row.steps_to_target),
                "-" if row.seconds_to_target is None else f"{row.seconds_to_target:.1f}",
            ]
        )
    has_target = any(row.target_return is not None for row in result.results)
    return format_table(rows if has_target else [row[:4] for row in rows])
