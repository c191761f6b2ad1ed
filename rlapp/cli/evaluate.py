"""`rlapp eval`: scores a checkpoint."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click
from tqdm import tqdm

from rlapp.cli.options import COUNT, env_kwarg_option, json_option
from rlapp.cli.playback import (
    SHOWN_EPISODES,
    checkpoint_option,
    device_option,
    env_option,
    episode_seed_option,
    last_option,
    seed_option,
    simulations_option,
)

if TYPE_CHECKING:
    from rlapp.runs.evaluation.report import EvalReport

_EPISODES = 100
_MOST_SEEDS_SHOWN = 5


@click.command("eval")
@checkpoint_option
@last_option
@click.option(
    "--episodes",
    type=COUNT,
    metavar="N",
    help=f"Episodes to play.  [default: {_EPISODES}; {SHOWN_EPISODES} with --render or --video]",
)
@seed_option
@episode_seed_option
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the likeliest.")
@env_option
@env_kwarg_option
@click.option(
    "--max-episode-steps",
    type=COUNT,
    metavar="N",
    help="Stop each episode here.  [default: the run's eval.max_episode_steps, else the "
    "environment's time limit, else 10,000]",
)
@click.option(
    "--opponent",
    metavar="NAME|PATH",
    help="In a two-player game: random, minimax, minimax:DEPTH, perfect or a checkpoint.  "
    "[default: the run's eval.opponent]",
)
@simulations_option
@click.option("--render", is_flag=True, help="Show the episodes in a window.")
@click.option(
    "--video",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Film the episodes in an .mp4 or .gif file.",
)
@device_option()
@json_option
def command(
    path: Path,
    last: bool,
    episodes: int | None,
    seed: int,
    stochastic: bool,
    env: str | None,
    env_kwargs: tuple[str, ...],
    episode_seed: int | None,
    max_episode_steps: int | None,
    opponent: str | None,
    simulations: int | None,
    render: bool,
    video: Path | None,
    device: str,
    as_json: bool,
) -> None:
    """Score a checkpoint in its Gymnasium environment."""
    from rlapp.configs.documents import parse_assignments
    from rlapp.runs.evaluation.evaluate import evaluate
    from rlapp.runs.evaluation.outputs import check_outputs
    from rlapp.runs.policy import load

    check_outputs(render, video)
    arguments = parse_assignments(env_kwargs)
    episodes = episodes or (SHOWN_EPISODES if render or video else _EPISODES)
    episodes = episodes if episode_seed is None else 1
    with redirect_stdout(sys.stderr):  # An environment's own prints must not spoil the result.
        policy = load(path, last=last, env=env, simulations=simulations, device=device)
        with tqdm(total=episodes, unit="episode", leave=False, disable=None) as bar:

            def show_progress(done: int) -> None:
                if done > bar.n:
                    bar.update(done - bar.n)

            report = evaluate(
                policy,
                episodes,
                seed=seed,
                stochastic=stochastic,
                env_kwargs=arguments,
                episode_seed=episode_seed,
                max_episode_steps=max_episode_steps,
                opponent=opponent,
                render=render,
                video=video,
                on_progress=show_progress,
            )
    if video:
        click.echo(f"Wrote {video}", err=True)
    if as_json:
        click.echo(json.dumps(report.to_dict(), allow_nan=False))
        return
    click.echo(
        f"{policy.config.agent} on {report.env} after {policy.steps:,} steps: "
        f"{report.episodes:,} {report.mode} episode{'s' * (report.episodes > 1)}"
    )
    for label, text in _summary(report, opponent or policy.config.eval.opponent).items():
        click.echo(f"  {label:<13} {text}")


def _summary(report: "EvalReport", opponent: str) -> dict[str, str]:
    arguments = ", ".join(f"{key}={value!r}" for key, value in report.env_kwargs.items())
    lines = {"Arguments": arguments} if arguments else {}
    lines["Mean return"] = _number(report.mean)
    if report.episodes > 1:
        low, high = map(_number, report.ci95)
        lines["Mean return"] += f" (95% interval {low} to {high})"
        least, most = _number(min(report.returns)), _number(max(report.returns))
        spread = f"standard deviation {_number(report.std)}, from {least} to {most}"
        lines["Spread"] = spread if len(set(report.returns)) > 1 else "none"
    lines |= {f"  of {name}": _number(x) for name, x in (report.agent_returns or {}).items()}
    lines["Mean length"] = f"{sum(report.lengths) / report.episodes:,.1f} steps"
    if report.success_rate is not None:
        lines["Success rate"] = f"{report.success_rate:.1%}"
    if report.wins is not None:
        lines["Games"] = (
            f"{report.wins} won, {report.draws} drawn, {report.losses} lost against {opponent}"
        )
    if report.capped:
        lines["Capped"] = (
            f"{report.capped} stopped unfinished after {max(report.lengths):,} steps "
            "(see --max-episode-steps)"
        )
    if report.dropped:
        lines["Dropped"] = f"{report.dropped} that failed, and were replaced by later episodes"
    by_return = [seed for _, seed in sorted(zip(report.returns, report.seeds, strict=True))]
    lines["Seeds"] = (
        ", ".join(map(str, report.seeds))
        if report.episodes <= _MOST_SEEDS_SHOWN
        else f"worst {by_return[0]}, best {by_return[-1]}"
    ) + " (see --episode-seed)"
    return lines | {tag: f"{value:,.6g}" for tag, value in report.info.items()}


def _number(value: float) -> str:
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
