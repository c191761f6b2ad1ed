"""`rlapp watch`: shows a checkpoint playing."""

import json
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlapp.cli.options import COUNT, PATH, env_kwarg_option, json_option, trust_option
from rlapp.cli.playback import (
    SHOWN_EPISODES,
    device_option,
    env_option,
    episode_seed_option,
    last_option,
    run_argument,
    seed_option,
    stochastic_option,
)
from rlapp.cli.wrapping import fill

if TYPE_CHECKING:
    from rlapp.runs.evaluation.episodes import Result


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
@stochastic_option
@env_option
@env_kwarg_option
@click.option(
    "--video",
    type=PATH,
    metavar="FILE",
    help="Write an .mp4 or .gif file instead of opening a window.",
)
@device_option()
@trust_option
@json_option
def command(
    path: Path,
    last: bool,
    episodes: int,
    seed: int,
    episode_seed: int | None,
    stochastic: bool | None,
    env: str | None,
    env_kwargs: tuple[str, ...],
    video: Path | None,
    device: str,
    trust: bool,
    as_json: bool,
) -> None:
    """Watch a checkpoint play, in a window or on video.

    RUN is a run folder, which stands for its best checkpoint, or one checkpoint.
    Close the window or press Esc to stop early.
    """
    from rlapp.configs.documents import parse_assignments
    from rlapp.runs.evaluation.outputs import check_outputs
    from rlapp.runs.evaluation.scoring import Episodes, watch
    from rlapp.runs.policy import load

    check_outputs(video is None, video)
    arguments = parse_assignments(env_kwargs)
    chosen = (
        Episodes(episodes, seed) if episode_seed is None else Episodes(1, episode_seed, alone=True)
    )
    report, played = sys.stdout, []
    with redirect_stdout(sys.stderr):  # An environment's own prints must not spoil the result.
        policy = load(path, last=last, device=device, trust=trust)
        opponent = policy.config.eval.opponent if policy.description.has_opponents else None
        builder, samples = policy.builder_for(env, arguments), policy.samples(stochastic)
        with closing(watch(policy, builder, chosen, video, samples)) as results:
            for result in results:
                played.append(result)
                if not as_json:
                    click.echo(_line(result, opponent), file=report)
    if video:
        click.echo(f"Wrote {video}", err=True)
    if as_json:
        summary = {
            "episodes": len(played),
            "returns": [result.total for result in played],
            "lengths": [result.length for result in played],
            "seeds": [result.seed for result in played],
            "capped": sum(result.capped for result in played),
            "opponent": opponent,
            "video": video and str(video),
        }
        click.echo(json.dumps(summary, allow_nan=False))


def _line(result: "Result", opponent: str | None) -> str:
    against = f" against {opponent}" if opponent else ""
    return fill(
        f"Episode {result.number + 1}: return {result.total:g}{against} in {result.length:,} steps"
        + " (stopped at the cap)" * result.capped
        + f", seed {result.seed}",
        keep=[against.strip()] if opponent else [],
    )
