"""`rlapp.evaluate`: opens a policy or a baseline, scores it, and compares it with another."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlapp.configs.constraints import parse_constraint
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import UsageError
from rlapp.runs.evaluation.baselines import Baseline, Rule
from rlapp.runs.evaluation.contestants import (
    grant_all,
    open_opponent,
    open_player,
    open_rival,
    title_of,
)
from rlapp.runs.evaluation.limits import checked_constraints, require_reported
from rlapp.runs.evaluation.outputs import check_outputs
from rlapp.runs.evaluation.recorder import Recorder, check_record_path
from rlapp.runs.evaluation.report import Comparison, EvalReport
from rlapp.runs.evaluation.scoring import Episodes, PlayOptions, score
from rlapp.runs.policy import Policy
from rlapp.runs.policy_base import EnvFactory
from rlapp.system.reloading import current_code

_MOST_COMBINATIONS = 256


def evaluate(
    policy: Policy | Baseline | str | Path | Rule,
    episodes: int = 100,
    *,
    seed: int = 0,
    stochastic: bool | None = None,
    env: str | EnvFactory | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    episode_seed: int | None = None,
    max_episode_steps: int | None = None,
    opponent: str | Path | None = None,
    render: bool = False,
    video: str | Path | None = None,
    on_progress: Callable[[int], None] | None = None,
    against: Policy | str | Path | Rule | None = None,
    record: str | Path | None = None,
    simulations: int | None = None,
    trust: bool = False,
    constraints: str | Sequence[str] = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
) -> EvalReport:
    """Plays `episodes` episodes, each fixed by `seed` and its number, and reports how they went.

    Args:
        policy: A policy, or the path of a run folder or checkpoint. Or a baseline, which needs
            `env`: "random", or a function from an observation to an action, or "module:function".
        episodes: How many to play.
        seed: Decides the episodes, and any sampling in them.
        stochastic: Sample actions, or take the likeliest. By default, as its run found best.
        env: Another environment with the same spaces: an id, or a function that makes one. By
            default, the run's `eval.env`, else its own.
        env_kwargs: Keyword arguments for the environment, over the run's and `eval.env_kwargs`.
        episode_seed: Play only the episode that has this seed in a report's `seeds`.
        max_episode_steps: Stop an episode here. By default, the run's `eval.max_episode_steps`,
            else the environment's time limit, else 10,000.
        opponent: In a two-player game: "random", "minimax", "minimax:N", "perfect" or a path.
            By default, the run's `eval.opponent`.
        render: Show the episodes in a window.
        video: Film the episodes in this .mp4 or .gif file.
        on_progress: Called after each step with the number of episodes done. It may raise to
            abandon the evaluation.
        against: Another policy, path or baseline. It plays the same episodes afterwards, and
            `report.against` compares the two.
        record: Write the policy's episodes in this new folder, as a Minari dataset.
        simulations: The size of the search, for each side that is given as a path and searches.
        trust: Call the functions that these runs name, though you never trained with them.
        constraints: Limits to test, such as "info/violation <= 0.02". By default, the run's own.
        grid: Values of environment arguments. The same episodes are then played under each
            combination too, and `report.grid` has those reports.
    """
    _require_whole("episodes", episodes, least=1)
    _require_whole("seed", seed, least=0)
    if episode_seed is not None:
        _require_whole("episode_seed", episode_seed, least=0)
    if max_episode_steps is not None:
        _require_whole("max_episode_steps", max_episode_steps, least=1)
    if not (env is None or isinstance(env, str) or callable(env)):
        raise UsageError(
            f"`env` is a {type(env).__name__}, and episodes run side by side in several. "
            "Pass an id, or a function that makes a new one."
        )
    check_outputs(render, video)
    if record is not None:
        check_record_path(record)
    arguments, name = env_kwargs or {}, title_of(policy)
    plan = (
        Episodes(1, episode_seed, alone=True)
        if episode_seed is not None
        else Episodes(episodes, seed)
    )
    limits, combinations = checked_constraints(constraints), _combinations(grid or {})
    played = 0  # In the reports that are done.

    def play(
        player: Policy | Baseline, builder: EnvBuilder, options: PlayOptions, is_own: bool
    ) -> EvalReport:
        nonlocal played
        progress = on_progress and (lambda done: on_progress(played + done))
        report = score(player, builder, plan, options, progress)
        played += report.episodes
        if is_own:
            require_reported(map(parse_constraint, limits), _keys_in(report), builder.name)
        return dataclasses.replace(report, limits=limits or report.limits)

    def compare(arguments: Mapping[str, Any], **shown: Any) -> EvalReport:
        builder = player.builder_for(env, arguments)
        if against is not None:
            rival, its_builder = open_rival(against, player, builder, env, arguments, simulations)
        other_side = open_opponent(opponent, player, builder, simulations)
        options = PlayOptions(player.samples(stochastic), max_episode_steps, other_side)
        report = play(player, builder, options._replace(**shown), is_own=bool(shown))
        if against is None:
            return report
        options = options._replace(stochastic=rival.samples(stochastic))
        theirs = play(rival, its_builder, options, is_own=False)
        comparison = Comparison.between(report, theirs, title_of(against))
        return dataclasses.replace(report, against=comparison)

    with current_code(env, policy, against):
        if trust:
            grant_all(policy, against, opponent)
        player, env = open_player(policy, env, arguments, simulations)
        recorder = None if record is None else Recorder(record, player.description, name)
        report = compare(arguments, render=render, video=video, recorder=recorder)
        return dataclasses.replace(report, grid=[compare({**arguments, **x}) for x in combinations])


def _combinations(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    for key, values in grid.items():
        if isinstance(values, str) or not (hasattr(values, "__len__") and len(values)):
            raise UsageError(f"The grid's `{key}` is {values!r}. Give a list of its values.")
    if (count := math.prod(map(len, grid.values()))) > _MOST_COMBINATIONS:
        raise UsageError(
            f"The grid has {count:,} combinations, and {_MOST_COMBINATIONS} is the most."
        )
    return [dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values()) if x]


def _keys_in(report: EvalReport) -> set[str]:
    return {tag.partition("/")[2] for tag in report.info}


def _require_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"`{name}` should be a whole number from {least} up, not {value!r}.")
