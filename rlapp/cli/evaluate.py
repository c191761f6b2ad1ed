"""`rlapp eval`: scores a run or a baseline."""

import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from tqdm import tqdm

from rlapp.cli.options import COUNT, PATH, env_kwarg_option, json_option, trust_option
from rlapp.cli.playback import (
    SHOWN_EPISODES,
    device_option,
    episode_seed_option,
    evidence_options,
    last_option,
    run_argument,
    seed_option,
    simulations_option,
    stochastic_option,
)
from rlapp.cli.wrapping import fill

if TYPE_CHECKING:
    from rlapp.runs.evaluation.baselines import Baseline
    from rlapp.runs.policy import Policy

_EPISODES = 100
_FOR_AN_ESTIMATE = {"run", "checkpoint", "last", "dataset", "seed", "stochastic", "simulations"}
_FOR_AN_ESTIMATE |= {"device", "trust", "as_json"}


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
@evidence_options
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
    constraints: tuple[str, ...],
    grid: dict[str, list[Any]],
    dataset: str | None,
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
    """Score a policy in its environment, or from a log.

    RUN is a run folder, for its best checkpoint, or one checkpoint.
    """
    from rlapp.cli.eval_display import report_text
    from rlapp.configs.documents import parse_assignments
    from rlapp.runs.evaluation.baselines import names_a_baseline
    from rlapp.runs.evaluation.evaluate import evaluate
    from rlapp.runs.evaluation.outputs import check_outputs
    from rlapp.runs.evaluation.recorder import check_record_path
    from rlapp.runs.policy import Policy, load

    check_outputs(render, video)
    if record:
        check_record_path(record)
    arguments, result = parse_assignments(env_kwargs), ""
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
        if dataset or not (baseline or env or policy.config.has_env):
            _refuse_playing_options()
            assert isinstance(policy, Policy)
            result = _estimate(policy, dataset, seed, stochastic, as_json)
    if result:
        click.echo(result)
        return
    with redirect_stdout(sys.stderr):
        rounds = (2 if against else 1) * (1 + bool(grid) * math.prod(map(len, grid.values())))
        with tqdm(total=episodes * rounds, unit="episode", leave=False, disable=None) as bar:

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
                constraints=constraints,
                grid=grid,
            )
    for written in filter(None, (video, record)):
        click.echo(f"Wrote {written}", err=True)
    if as_json:
        click.echo(json.dumps(report.to_dict(), allow_nan=False))
        return
    mode = "" if baseline else f"{report.mode} "
    played = f"{report.episodes:,} {mode}episode{'s' * (report.episodes > 1)}"
    click.echo(fill(f"{name} on {report.env}{age}: {played}", keep=[played]))
    click.echo(report_text(report, opponent or policy.config.eval.opponent))


def _refuse_playing_options() -> None:
    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") != ParameterSource.DEFAULT
        if is_given and option.name not in _FOR_AN_ESTIMATE:
            raise click.UsageError(
                f"{option.opts[0]} is for playing episodes, and an estimate from a dataset plays "
                "none. To play, give --env and no --dataset."
            )


def _estimate(
    policy: "Policy", dataset: str | None, seed: int, stochastic: bool | None, as_json: bool
) -> str:
    from rlapp.cli.eval_display import estimate_text
    from rlapp.runs.datasets.judging import estimate

    found = estimate(policy, dataset, seed=seed, stochastic=stochastic)
    if as_json:
        return json.dumps(found.to_dict(), allow_nan=False)
    title = f"{policy.config.agent} after {policy.steps:,} steps"
    return f"{title}, estimated from {found.episodes:,} logged episodes\n{estimate_text(found)}"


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
