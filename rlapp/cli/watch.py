"""`rlapp watch`: shows a checkpoint playing."""

from contextlib import closing
from pathlib import Path

import click

from rlapp.cli.options import COUNT, env_kwarg_option
from rlapp.cli.playback import (
    SHOWN_EPISODES,
    device_option,
    env_option,
    episode_seed_option,
    last_option,
    run_argument,
    seed_option,
)


@click.command("watch")
@run_argument()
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
@episode_seed_option
@env_option
@env_kwarg_option
@click.option(
    "--video",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write an .mp4 or .gif file instead of opening a window.",
)
@device_option()
def command(
    path: Path,
    last: bool,
    episodes: int,
    seed: int,
    episode_seed: int | None,
    env: str | None,
    env_kwargs: tuple[str, ...],
    video: Path | None,
    device: str,
) -> None:
    """Watch a checkpoint play, in a window or on video.

    RUN is a run folder, which stands for its best checkpoint, or one checkpoint.
    Close the window or press Esc to stop early.
    """
    from rlapp.configs.documents import parse_assignments
    from rlapp.runs.evaluation.evaluate import Episodes, watch
    from rlapp.runs.evaluation.outputs import check_outputs
    from rlapp.runs.policy import load

    check_outputs(video is None, video)
    arguments, policy = parse_assignments(env_kwargs), load(path, last=last, device=device)
    chosen = (
        Episodes(episodes, seed) if episode_seed is None else Episodes(1, episode_seed, alone=True)
    )
    with closing(watch(policy, policy.recipe_for(env, arguments), chosen, video)) as results:
        for result in results:
            click.echo(
                f"Episode {result.number + 1}: return {result.total:g} in {result.length:,} steps"
                + " (stopped at the cap)" * result.capped
                + f", seed {result.seed}"
            )
    if video:
        click.echo(f"Wrote {video}", err=True)
