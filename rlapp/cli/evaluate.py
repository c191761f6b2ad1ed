"""`rlapp eval`: scores a run or a baseline."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from rlapp.cli.options import COUNT, PATH, env_kwarg_option, json_option, trust_option
from rlapp.cli.playback import (
    SHOWN_EPISODES,
    device_option,
    episode_seed_option,
    last_option,
    run_argument,
    seed_option,
    simulations_option,
    stochastic_option,
)
from rlapp.cli.wrapping import beside, fill

if TYPE_CHECKING:
    from rlapp.runs.evaluation.baselines import Baseline
    from rlapp.runs.evaluation.report import EvalReport
    from rlapp.runs.policy import Policy

_EPISODES = 100
_MOST_SEEDS_SHOWN = 5


@click.command("eval")
@run_argument(required=False)
@last_option
@click.option(
    "--policy",
    "baseline",
    metavar="random|MODULE:FUNCTION",
    help="Score a baseline, in --env or in RUN's environment. The function takes an observation "
    "and returns an action.",
)
@click.option(
    "--against",
    metavar="RUN|random|MODULE:FUNCTION",
    help="Have this play the same episodes, and compare the two.",
)
@click.option(
    "--episodes",
    type=COUNT,
    metavar="N",
    help=f"Episodes to play.  [default: {_EPISODES}; {SHOWN_EPISODES} with --render or --video]",
)
@seed_option
@episode_seed_option
@stochastic_option
@click.option(
    "--env", metavar="ID", help="Play another environment with the same spaces, or a baseline's."
)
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
    type=PATH,
    metavar="FILE",
    help="Film the episodes in an .mp4 or .gif file.",
)
@click.option(
    "--record",
    type=PATH,
    metavar="DIR",
    help="Write the episodes in a new folder, as a Minari dataset.",
)
@device_option()
@trust_option
@json_option
def command(
    path: Path | None,
    last: bool,
    baseline: str | None,
    against: str | None,
    record: Path | None,
    episodes: int | None,
    seed: int,
    stochastic: bool | None,
    env: str | None,
    env_kwargs: tuple[str, ...],
    episode_seed: int | None,
    max_episode_steps: int | None,
    opponent: str | None,
    simulations: int | None,
    render: bool,
    video: Path | None,
    device: str,
    trust: bool,
    as_json: bool,
) -> None:
    """Score a policy in its Gymnasium environment.

    RUN is a run folder, for its best checkpoint, or one checkpoint.
    """
    from rlapp.configs.documents import parse_assignments
    from rlapp.runs.evaluation.baselines import names_a_baseline
    from rlapp.runs.evaluation.evaluate import evaluate
    from rlapp.runs.evaluation.outputs import check_outputs
    from rlapp.runs.evaluation.recorder import check_record_path
    from rlapp.runs.policy import load

    check_outputs(render, video)
    if record:
        check_record_path(record)
    arguments = parse_assignments(env_kwargs)
    episodes = episodes or (SHOWN_EPISODES if render or video else _EPISODES)
    episodes = episodes if episode_seed is None else 1
    with redirect_stdout(sys.stderr):  # An environment's own prints must not spoil the result.
        policy: Policy | Baseline
        if baseline is not None:
            if last or simulations is not None:
                raise click.UsageError("--last and --simulations are for a run, not for --policy.")
            policy = _open_baseline(baseline, path, env, arguments, trust)
            name, age = policy.name, ""
        elif path and names_a_baseline(str(path)) and not path.exists():
            raise click.UsageError(f"There is no run {path}. For a baseline, give --policy {path}.")
        elif path:
            policy = load(
                path, last=last, env=env, simulations=simulations, device=device, trust=trust
            )
            name, age = policy.config.agent, f" after {policy.steps:,} steps"
        else:
            raise click.UsageError("Give a RUN to score, or a baseline with --policy and --env.")
        with tqdm(
            total=episodes * (2 if against else 1), unit="episode", leave=False, disable=None
        ) as bar:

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
                against=against,
                record=record,
                simulations=simulations,
                trust=trust,
            )
    for written in filter(None, (video, record)):
        click.echo(f"Wrote {written}", err=True)
    if as_json:
        click.echo(json.dumps(report.to_dict(), allow_nan=False))
        return
    mode = "" if baseline else f"{report.mode} "
    played = f"{report.episodes:,} {mode}episode{'s' * (report.episodes > 1)}"
    click.echo(fill(f"{name} on {report.env}{age}: {played}", keep=[played]))
    _show(_summary(report, opponent or policy.config.eval.opponent))
    if comparison := report.against:
        click.echo(f"\nAgainst {comparison.policy}, in the same episodes:")
        difference = _with_interval(comparison.difference, comparison.ci95, comparison.differences)
        theirs = comparison.report
        _show({"Its mean": _with_interval(theirs.mean, theirs.ci95, theirs.returns)})
        _show({"Difference": difference})
        click.echo(f"\n{fill(comparison.verdict, keep=[comparison.policy])}")


def _open_baseline(
    name: str, run: Path | None, env: str | None, env_kwargs: dict[str, Any], trust: bool
) -> "Baseline":
    from rlapp.runs.evaluation.baselines import Baseline
    from rlapp.runs.storage.lookup import find_checkpoint
    from rlapp.runs.storage.trust import grant

    if run is None:
        return Baseline.on(name, env, env_kwargs)
    checkpoint = find_checkpoint(run)
    if trust:
        grant(checkpoint.config)
    return Baseline(name, checkpoint.config, env, env_kwargs, stored_in=checkpoint.path)


def _show(lines: dict[str, str]) -> None:
    for label, text in lines.items():
        click.echo(beside(f"  {label:<13} ", text))


def _with_interval(mean: float, interval: list[float], values: list[float]) -> str:
    low, high = map(_number, interval)
    return _number(mean) + f" (95% interval {low} to {high})" * (len(values) > 1)


def _summary(report: "EvalReport", opponent: str) -> dict[str, str]:
    arguments = ", ".join(f"{key}={value!r}" for key, value in report.env_kwargs.items())
    lines = {"Arguments": arguments} if arguments else {}
    lines["Mean return"] = _with_interval(report.mean, report.ci95, report.returns)
    if report.episodes > 1:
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
