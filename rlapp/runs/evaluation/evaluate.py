"""Scores or shows a policy in the real Gymnasium environment."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from rlapp.configs.schema import Config, EvalSettings
from rlapp.core.spaces import EnvDescription
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import UsageError
from rlapp.runs.evaluation.episodes import EnvMaker, Match, PolicyPlayer, Result
from rlapp.runs.evaluation.opponents import choose_opponent, make_opponent
from rlapp.runs.evaluation.outputs import WindowClosedError, check_outputs, open_outputs
from rlapp.runs.evaluation.report import EvalReport, missing_metric

if TYPE_CHECKING:
    from rlapp.runs.policy import Policy

EnvSource = str | Callable[..., gymnasium.Env]


def evaluate(
    policy: "Policy | str | Path",
    episodes: int = 100,
    *,
    seed: int = 0,
    stochastic: bool = False,
    env: EnvSource | None = None,
    max_episode_steps: int | None = None,
    opponent: str | Path | None = None,
    render: bool = False,
    video: str | Path | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> EvalReport:
    """Plays `episodes` episodes, each fixed by `seed` and its number, and reports how they went.

    Args:
        policy: A policy, or the path of a run folder or checkpoint.
        episodes: How many to play.
        seed: Decides the episodes, and any sampling in them.
        stochastic: Sample actions, instead of taking the likeliest.
        env: Another environment with the same spaces: an id, or a function that makes one.
        max_episode_steps: Stop an episode here. By default, the run's `eval.max_episode_steps`,
            else the environment's time limit, else 10,000.
        opponent: In a two-player game: "random", "minimax", "minimax:N", "perfect" or a path.
            By default, the run's `eval.opponent`.
        render: Show the episodes in a window.
        video: Film the episodes in this .mp4 or .gif file.
        on_progress: Called after each step with the number of episodes done. It may raise to
            abandon the evaluation.
    """
    _require_whole("episodes", episodes, least=1)
    _require_whole("seed", seed, least=0)
    if max_episode_steps is not None:
        _require_whole("max_episode_steps", max_episode_steps, least=1)
    if not (env is None or isinstance(env, str) or callable(env)):
        raise UsageError(
            f"`env` is a {type(env).__name__}, and each episode needs an environment of its own. "
            "Pass an id, or a function that makes a new one."
        )
    check_outputs(render, video)
    if isinstance(policy, str | Path):
        from rlapp.runs.policy import load

        policy, env = load(policy, env=env), None
    elif not hasattr(policy, "batch"):
        raise UsageError(
            f"Cannot evaluate a {type(policy).__name__}. Pass a policy from `rlapp.load`, or a "
            "run's folder, such as `result.run_dir`."
        )
    recipe = policy.recipe if env is None else _other_recipe(policy.config, env)
    match = _make_match(
        policy,
        recipe,
        "rgb_array" if render or video is not None else None,
        seed=int(seed),
        stochastic=stochastic,
        max_episode_steps=max_episode_steps,
        opponent=opponent,
    )
    with (
        open_outputs(recipe.name, render, video, stop_on_close=False) as on_state,
        closing(match.play(episodes, on_state, on_progress)) as played,
    ):
        results = sorted(played)
    return _report(results, stochastic, is_game=match.opponent is not None)


def watch(
    policy: "Policy", episodes: int, seed: int, video: Path | None
) -> Generator[Result, None, None]:
    """Yields episodes as they are filmed, or shown until the viewer closes the window."""
    match = _make_match(policy, policy.recipe, "rgb_array", seed=seed)
    with (
        suppress(WindowClosedError),
        open_outputs(policy.recipe.name, video is None, video, stop_on_close=True) as on_state,
    ):
        yield from match.play(episodes, on_state)


def check_eval_settings(config: Config, description: EnvDescription) -> None:
    """Refuses, before training, an `eval.opponent` or `eval.metric` that does not fit."""
    if description.players == 2:
        choose_opponent(config.eval.opponent, config.env, description)
    elif config.eval.metric == "win_rate":
        raise missing_metric("win_rate")
    elif config.eval.opponent != EvalSettings().opponent:
        raise _no_opponent(config.env, "eval.opponent")


def _make_match(
    policy: "Policy",
    recipe: EnvRecipe,
    render_mode: str | None,
    *,
    seed: int,
    stochastic: bool = False,
    max_episode_steps: int | None = None,
    opponent: str | Path | None = None,
) -> Match:
    settings = policy.config.eval
    rival = None
    if policy.description.players == 2:
        name = settings.opponent if opponent is None else _opponent_name(opponent)
        rival = make_opponent(name, recipe.name, policy, stochastic)
    elif opponent is not None:
        raise _no_opponent(recipe.name, "the opponent")
    return Match(
        EnvMaker(recipe, policy.description, render_mode),
        PolicyPlayer(policy, stochastic),
        rival,
        seed,
        max_episode_steps or settings.max_episode_steps,
    )


def _report(results: list[Result], stochastic: bool, is_game: bool) -> EvalReport:
    returns = [result.total for result in results]
    successes = np.array([result.success for result in results])
    return EvalReport(
        returns=returns,
        lengths=[result.length for result in results],
        mode="stochastic" if stochastic else "greedy",
        capped=sum(result.capped for result in results),
        # Many environments mention success only when it happens, so silence is a failure.
        success_rate=None if np.isnan(successes).all() else float(np.nan_to_num(successes).mean()),
        wins=sum(total > 0 for total in returns) if is_game else None,
        draws=sum(total == 0 for total in returns) if is_game else None,
        losses=sum(total < 0 for total in returns) if is_game else None,
    )


def _other_recipe(config: Config, env: EnvSource) -> EnvRecipe:
    if isinstance(env, str):
        return EnvRecipe.from_config(config.model_copy(update={"env": env}), None)
    return EnvRecipe.from_config(config, env)


def _opponent_name(opponent: str | Path) -> str:
    # A Path always means a folder, even one named `random`.
    return str(opponent.expanduser().absolute()) if isinstance(opponent, Path) else str(opponent)


def _no_opponent(env: str, setting: str) -> UsageError:
    return UsageError(f"{env} is not a two-player game, so it has no opponent. Drop {setting}.")


def _require_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"`{name}` should be a whole number from {least} up, not {value!r}.")
