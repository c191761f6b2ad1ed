"""`rlapp watch`: shows a checkpoint playing."""

from contextlib import closing
from pathlib import Path

import click

from rlapp.cli.options import COUNT
from rlapp.cli.playback import (
    SHOWN_EPISODES,
    checkpoint_option,
    device_option,
    last_option,
    seed_option,
)


@click.command("watch")
@checkpoint_option
@last_option
@click.option(
    "--episodes",
    type=COUNT,
    default=SHOWN_EPISODES,
    show_default=True,
    metavar="N",
    help="Episodes to play.",
)
@seed_option
@click.option(
    "--video",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write an .mp4 or .gif file instead of opening a window.",
)
@device_option()
def command(
    path: Path, last: bool, episodes: int, seed: int, video: Path | None, device: str
) -> None:
    """Watch a checkpoint play, in a window or on video.

    Close the window or press Esc to stop early.
    """
    from rlapp.runs.evaluation.evaluate import watch
    from rlapp.runs.evaluation.outputs import check_outputs
    from rlapp.runs.policy import load

    check_outputs(video is None, video)
    with closing(watch(load(path, last=last, device=device), episodes, seed, video)) as results:
        for result in results:
            click.echo(
                f"Episode {result.number + 1}: return {result.total:g} in {result.length:,} steps"
                + " (stopped at the cap)" * result.capped
            )
    if video:
        click.echo(f"Wrote {video}", err=True)
