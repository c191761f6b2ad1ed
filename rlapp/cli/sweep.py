"""`rlapp sweep`: seeds x agents x a grid of settings."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlapp.cli import options
from rlapp.cli.study_display import jobs_option, metric_name, study_display
from rlapp.cli.tables import figure, fits, format_table
from rlapp.cli.wrapping import fill
from rlapp.errors import RlappError, UsageError
from rlapp.system import paths

if TYPE_CHECKING:
    from rlapp.runs.studies.sweep import SweepResult, VariantScore

Columns = dict[str, list[str]]  # The cells under each heading.


@click.command("sweep")
@click.argument("target", required=False)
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
@options.dataset_option
@options.constraint_option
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
@options.trust_option
@options.json_option
def command(
    target: str | None,
    seeds: int,
    agents: tuple[str, ...],
    axes: tuple[str, ...],
    steps: int | None,
    dataset: str | None,
    constraints: tuple[str, ...],
    assignments: tuple[str, ...],
    env_kwargs: tuple[str, ...],
    target_return: float | None,
    jobs: int | None,
    run_dir: Path | None,
    trust: bool,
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
    target = options.required_target(target, dataset)
    overrides = options.collect_overrides(
        assignments, env_kwargs, steps=steps, dataset=dataset, constraints=constraints
    )
    variants = plan_variants(target, agents, parse_grid(axes), overrides, target_return, trust)
    with study_display() as on_progress:
        result = run_sweep(variants, seeds, run_dir, jobs, on_progress)

    click.echo(result.to_json() if as_json else _table(result))
    folder = paths.quoted(result.run_dir)
    click.echo(
        "\nThe table is also in sweep.csv and sweep.json, in the sweep's folder. Next:\n"
        f"  rlapp plot {folder} -o curves.png\n  tensorboard --logdir {folder}",
        err=True,
    )
    runs = [run for row in result.results for run in row.runs]
    if failed := [f"\n  {run.run_dir}: {run.error}" for run in runs if run.error]:
        raise RlappError(
            f"{len(failed)} of {len(runs)} runs failed, and count as the worst. Read "
            f"their train.log; the same command tries them again.{''.join(failed[:10])}"
        )


def _table(result: "SweepResult") -> str:
    """One table if it fits, and otherwise one for each group of columns."""
    from rlapp.runs.studies.names import describe

    rows = result.results
    groups = [_scores(rows)]
    if any(row.opponent for row in rows):
        groups.append(_games(rows))
    if any(row.target_return is not None for row in rows):
        groups.append(_arrivals(rows))
    if any(row.kept_limits is not None for row in rows):
        groups[0]["KEPT LIMITS"] = [f"{figure(row.kept_limits)}/{len(row.runs)}" for row in rows]
    names = {"VARIANT": [" ".join([row.agent, *describe(row.settings)]) for row in rows]}
    whole = _by_row(names | {heading: x for group in groups for heading, x in group.items()})
    tables = [whole] if fits(whole) else [_by_row(names | group) for group in groups]
    note = "IQM is the interquartile mean of each run's last evaluation"
    note += ", in games against its OPPONENT." if any(row.opponent for row in rows) else "."
    return "\n\n".join([*map(format_table, tables), fill(note)])


def _by_row(columns: Columns) -> list[Sequence[str]]:
    return [list(columns), *zip(*columns.values(), strict=True)]


def _scores(rows: list["VariantScore"]) -> Columns:
    metric = metric_name(rows[0].metric)
    metric = metric if "/" in metric else metric.upper()
    metric += " (LOWER IS BETTER)" * rows[0].minimize
    return {
        "RUNS": [f"{row.finished}/{len(row.runs)}" for row in rows],
        f"IQM {metric}": [figure(row.iqm) for row in rows],
        "95% INTERVAL": [" to ".join(map(figure, row.ci95 or [None])) for row in rows],
    }


def _games(rows: list["VariantScore"]) -> Columns:
    return {
        "OPPONENT": [Path(row.opponent or "-").name for row in rows],
        "WON": [figure(row.wins) for row in rows],
        "DRAWN": [figure(row.draws) for row in rows],
        "LOST": [figure(row.losses) for row in rows],
    }


def _arrivals(rows: list["VariantScore"]) -> Columns:
    seconds = [row.seconds_to_target for row in rows]
    return {
        "TARGET": [figure(row.target_return) for row in rows],
        "REACHED": [f"{row.reached}/{len(row.runs)}" for row in rows],
        "MEDIAN STEPS": [figure(row.steps_to_target) for row in rows],
        "SECONDS": ["-" if x is None else f"{x:.1f}" for x in seconds],
    }
