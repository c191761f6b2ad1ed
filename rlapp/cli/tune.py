"""`rlapp tune`: a search for better settings."""

import importlib.util
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlapp.cli import options
from rlapp.cli.study_display import jobs_option, metric_name, study_display
from rlapp.cli.tables import figure, format_table
from rlapp.cli.wrapping import fill
from rlapp.errors import UsageError
from rlapp.system import paths
from rlapp.system.extras import needs_extra

if TYPE_CHECKING:
    from rlapp.runs.studies.tuning import TuneResult

logger = logging.getLogger(__name__)


@click.command("tune")
@click.argument("target", required=False)
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    default=30,
    metavar="N",
    help="Trials that the study should hold in all.  [default: 30]",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    default=3,
    metavar="N",
    help="Fresh seeds on which the best trials are checked.  [default: 3]",
)
@click.option("--agent", metavar=options.AGENT_METAVAR, help="The agent to tune.")
@options.steps_option
@options.dataset_option
@options.constraint_option
@options.set_option
@options.env_kwarg_option
@click.option(
    "--storage",
    metavar="URL",
    help="A database that machines share the study in.  [default: a file in the folder]",
)
@jobs_option
@options.run_dir_option
@options.trust_option
@options.json_option
def command(
    target: str | None,
    trials: int,
    seeds: int,
    agent: str | None,
    steps: int | None,
    dataset: str | None,
    constraints: tuple[str, ...],
    assignments: tuple[str, ...],
    env_kwargs: tuple[str, ...],
    storage: str | None,
    jobs: int | None,
    run_dir: Path | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Search for better settings, and write them as a config.

    TARGET is a preset, a Gymnasium id or a .toml file, whose [tune] table replaces the search
    space. Running the same command again resumes the study, or joins it.
    """
    if importlib.util.find_spec("optuna") is None:
        raise UsageError(needs_extra("rlapp tune", "tune"))
    from rlapp.runs.storage.trust import require_trusted_target
    from rlapp.runs.studies.environments import trainable_config
    from rlapp.runs.studies.request import Request
    from rlapp.runs.studies.search_space import require_trusted_choices, search_space
    from rlapp.runs.studies.tuning import tune

    target = options.required_target(target, dataset)
    overrides = options.collect_overrides(
        assignments, env_kwargs, steps=steps, dataset=dataset, constraints=constraints, agent=agent
    )
    require_trusted_target(target, overrides, trust)
    config = trainable_config(target, overrides)
    space = search_space(target, config)
    require_trusted_choices(target, config, space, trust)
    if searched := [key for key in overrides if key in space]:
        logger.warning(
            f"The search varies {', '.join(searched)}, so your value is only the one to beat. "
            "To hold it fixed, give a config whose [tune] table leaves it out."
        )
    with study_display() as on_progress:
        result = tune(
            config,
            space,
            trials=trials,
            seeds=seeds,
            storage_url=storage,
            folder=run_dir,
            size=jobs,
            on_progress=on_progress,
            request=Request.of(target, overrides),
        )

    click.echo(result.to_json() if as_json else _summary(result))
    click.echo(
        f"\nNext:\n  rlapp train {paths.quoted(result.config_path)}\n"
        f"  tensorboard --logdir {paths.quoted(result.run_dir)}",
        err=True,
    )


def _summary(result: "TuneResult") -> str:
    from rlapp.runs.studies.names import describe

    rows = [["CONFIG", "SCORE IN SEARCH", "SCORE ON FRESH SEEDS", "FINAL RETURN"]]
    for finalist in result.finalists:
        name = "start" if finalist.trial is None else f"trial {finalist.trial}"
        scores = (finalist.search_score, finalist.score, finalist.eval_return)
        rows.append([name, *map(figure, scores)])
    if any(finalist.excess for finalist in result.finalists):
        kept = ("no" if finalist.excess else "yes" for finalist in result.finalists)
        rows = [[*row, cell] for row, cell in zip(rows, ["KEPT LIMITS", *kept], strict=True)]
    changes = "".join(f"\n  {setting}" for setting in describe(result.finalists[0].settings))
    verdict = f"The best is {rows[1][0]}:{changes}" if changes else "No trial beat the start."
    counts = f"{result.completed} completed, {result.pruned} pruned, {result.failed} failed"
    parts = [f"Trials: {counts}", format_table(rows)]
    better = ", where lower is better" * result.minimize
    parts.append(fill(f"A score is a run's weighted mean {metric_name(result.metric)}{better}."))
    if opponents := sorted({x.opponent for x in result.finalists if x.opponent}):
        parts.append(fill(f"Returns are of games against {' or '.join(opponents)}.", opponents))
    return "\n\n".join([*parts, verdict])
