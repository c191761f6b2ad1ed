"""What `eval`, `watch` and `play` share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy

SHOWN_EPISODES = 3

checkpoint_option = click.option(
    "--checkpoint",
    "path",
    type=click.Path(path_type=Path),
    required=True,
    metavar="PATH",
    help="A run folder (its best checkpoint), or one checkpoint.",
)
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


def load_policy(
    path: Path, last: bool, env: str | None = None, simulations: int | None = None
) -> "Policy":
    from rlapp.runs.policy import load  # Slow to import, and `--help` does not need it.

    return load(path, last=last, env=env, simulations=simulations)
