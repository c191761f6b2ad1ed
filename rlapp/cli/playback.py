"""What `eval`, `watch`, `play`, `export` and `inspect` share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rlapp.cli.options import PATH, constraint_option
from rlapp.system.gpus import DEVICES

SHOWN_EPISODES = 3

last_option = click.option(
    "--last", is_flag=True, help="Take a run's newest checkpoint, not its best."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="Decides the episodes.",
)


def _parsed_grid(_: click.Context, __: click.Parameter, axes: tuple[str, ...]) -> dict[str, Any]:
    if not axes:
        return {}
    from rlapp.runs.studies.variants import parse_grid

    return parse_grid(axes, reserved=())


def evidence_options(command: Callable) -> Callable:
    against = click.option(
        "--against",
        metavar="RUN|random|MODULE:FUNCTION",
        help="Have this play the same episodes, and compare the two.",
    )
    grid = click.option(
        "--grid",
        multiple=True,
        callback=_parsed_grid,
        metavar="KEY=A,B",
        help="Also play with each of these values of an environment's argument. Repeatable.",
    )
    dataset = click.option(
        "--dataset", metavar="DIR|ID", help="Estimate the return from this Minari dataset."
    )
    return against(constraint_option(grid(dataset(command))))


def run_argument(required: bool = True) -> Callable[[Callable], Callable]:
    """Takes a run as the argument RUN or as `--checkpoint`, and hands the command one `path`."""
    argument = click.argument("run", required=False, type=PATH)
    option = click.option(
        "--checkpoint",
        type=PATH,
        metavar="PATH",
        help="The same as RUN: a run folder (its best checkpoint), or one checkpoint.",
    )

    def decorate(command: Callable) -> Callable:
        @functools.wraps(command)
        def with_path(run: Path | None, checkpoint: Path | None, **options: Any) -> Any:
            if run and checkpoint:
                raise click.UsageError(
                    f"The run is given twice, as {run} and as --checkpoint {checkpoint}. Give one."
                )
            if required and not (run or checkpoint):
                raise click.UsageError("Missing argument 'RUN': a run folder, or one checkpoint.")
            return command(path=run or checkpoint, **options)

        return argument(option(with_path))

    return decorate


def device_option(default: str = "auto") -> Callable[[Callable], Callable]:
    return click.option(
        "--device",
        type=click.Choice(DEVICES, case_sensitive=False),
        default=default,
        show_default=True,
        help="auto takes a GPU if there is one. cpu takes none of the GPUs' memory.",
    )


stochastic_option = click.option(
    "--stochastic/--greedy",
    default=None,
    help="Sample actions, or take the likeliest.  [default: as the run found best]",
)
env_option = click.option(
    "--env", metavar="ID", help="Play another environment with the same spaces."
)
episode_seed_option = click.option(
    "--episode-seed",
    type=click.IntRange(min=0),
    metavar="N",
    help="Play only the episode that had this seed.",
)
simulations_option = click.option(
    "--simulations",
    type=click.IntRange(min=0),
    metavar="N",
    help="Simulations for each move of every agent that searches; 0 is the policy network alone.",
)
