"""`rlapp.evaluate`: opens a policy or a baseline, scores it, and compares it with another."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlapp.core.stored_spaces import describe, same_spaces
from rlapp.envs.hosted.recipe import FACTORY_ENV, EnvRecipe
from rlapp.errors import CheckpointError, UsageError
from rlapp.runs.evaluation.baselines import RANDOM, Baseline, Rule, name_of, names_a_baseline
from rlapp.runs.evaluation.outputs import check_outputs
from rlapp.runs.evaluation.recorder import Recorder, check_record_path
from rlapp.runs.evaluation.report import Comparison, EvalReport
from rlapp.runs.evaluation.scoring import Episodes, PlayOptions, score
from rlapp.runs.policy import Policy, load
from rlapp.runs.policy_base import EnvFactory
from rlapp.runs.storage.lookup import CHECKPOINTS, find_checkpoint
from rlapp.system import paths

logger = logging.getLogger(__name__)

_SHARED_WITH_A_RIVAL = ("eval", "exclusive", "num_workers", "env_timeout", "recovery")


def evaluate(
    policy: Policy | Baseline | str | Path | Rule,
    episodes: int = 100,
    *,
    seed: int = 0,
    stochastic: bool = False,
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
) -> EvalReport:
    """Plays `episodes` episodes, each fixed by `seed` and its number, and reports how they went.

    Args:
        policy: A policy, or the path of a run folder or checkpoint. Or a baseline, which needs
            `env`: "random", or a function from an observation to an action, or "module:function".
        episodes: How many to play.
        seed: Decides the episodes, and any sampling in them.
        stochastic: Sample actions, instead of taking the likeliest.
        env: Another environment with the same spaces: an id, or a function that makes one.
        env_kwargs: Keyword arguments for the environment, over the run's.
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
    arguments, name = env_kwargs or {}, _name_of(policy)
    player, env = _open(policy, env, arguments)
    recipe = player.recipe_for(env, arguments)
    rival = None if against is None else _open_rival(against, player, recipe, env, arguments)
    plan = (
        Episodes(1, episode_seed, alone=True)
        if episode_seed is not None
        else Episodes(episodes, seed)
    )
    options = PlayOptions(stochastic, max_episode_steps, opponent)
    recorder = None if record is None else Recorder(record, player.description, name)
    shown = options._replace(render=render, video=video, recorder=recorder)
    report = score(player, recipe, plan, shown, on_progress)
    if rival is None:
        return report
    progress = on_progress and (lambda done: on_progress(report.episodes + done))
    theirs = score(*rival, plan, options, progress)
    return dataclasses.replace(
        report, against=Comparison.between(report, theirs, _name_of(against))
    )


def _open(
    source: Any, env: str | EnvFactory | None, env_kwargs: Mapping[str, Any]
) -> tuple[Policy | Baseline, str | EnvFactory | None]:
    """Also returns `env`, unless it has become the player's own."""
    if isinstance(source, Policy | Baseline):
        return source, env
    # A run's folder may be named `random`.
    is_a_run = source == RANDOM and Path(RANDOM, CHECKPOINTS).is_dir()
    if names_a_baseline(source) and not is_a_run:
        return Baseline.on(source, env, env_kwargs), None
    return load(_as_path(source), env=env), None


def _open_rival(
    source: Any,
    first: Policy | Baseline,
    recipe: EnvRecipe,
    env: str | EnvFactory | None,
    env_kwargs: Mapping[str, Any],
) -> tuple[Policy | Baseline, EnvRecipe]:
    """It gets the first's environment, cap and opponent, and keeps its own way of seeing."""
    rival: Policy | Baseline
    env = first.env if env is None else env
    if names_a_baseline(source):
        rival = Baseline(source, first.config, env, env_kwargs, first.instances)
    elif isinstance(source, Policy):
        rival = copy.copy(source)
    elif not paths.exists(_as_path(source)):
        raise UsageError(
            f"There is no run {source} to compare with. Give a run's folder, `random`, or a "
            "function as `module:function`."
        )
    else:
        is_factory = find_checkpoint(_as_path(source)).config.env == FACTORY_ENV
        rival = load(
            source, env=(env or recipe.env) if is_factory else None, device=first.device_name
        )
    seeing = {name: getattr(rival.config, name) for name in ("wrappers", "frame_stack")}
    if seeing["wrappers"] != first.config.wrappers:
        logger.warning(
            "%s has other wrappers, and plays with its own. The returns compare only if no wrapper "
            "changes the rewards or where episodes end.",
            _name_of(source),
        )
    own_recipe = EnvRecipe.for_evaluation(first.config.model_copy(update=seeing), env, env_kwargs)
    shared = {name: getattr(first.config, name) for name in _SHARED_WITH_A_RIVAL}
    rival.config, rival.instances = rival.config.model_copy(update=shared), first.instances
    with rival.opened_instances() as instances:  # Refused now, not after the first has played.
        found = instances.check(own_recipe).description
    if not same_spaces(rival.description, found):
        raise CheckpointError(
            f"{_name_of(source)} is for other spaces than those of {recipe.name}.\n"
            f"  policy:      {describe(rival.description)}\n"
            f"  environment: {describe(found)}"
        )
    return rival, own_recipe


def _as_path(source: Any) -> str | Path:
    if not isinstance(source, str | Path):
        raise UsageError(
            f"Cannot evaluate a {type(source).__name__}. Pass a policy from `rlapp.load`, or a "
            "run's folder, such as `result.run_dir`."
        )
    return source


def _name_of(source: Any) -> str:
    if isinstance(source, Policy):
        return f"{source.config.agent} after {source.steps:,} steps"
    if isinstance(source, Baseline):
        return source.name
    return str(source) if isinstance(source, Path) else name_of(source)


def _require_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"`{name}` should be a whole number from {least} up, not {value!r}.")
