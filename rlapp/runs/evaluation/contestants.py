"""Opens those who play in an evaluation: a policy or a baseline, its rival and its opponent."""

import copy
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlapp.configs.schema import Config
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder, find_wrapper
from rlapp.errors import CheckpointError, UsageError
from rlapp.policy.simulations import searches
from rlapp.runs.evaluation.baselines import RANDOM, Baseline, name_of, names_a_baseline
from rlapp.runs.evaluation.opponents import choose_opponent
from rlapp.runs.policy import Policy, load
from rlapp.runs.policy_base import EnvFactory
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import CHECKPOINTS, find_checkpoint
from rlapp.runs.storage.manifest import MANIFEST
from rlapp.runs.storage.trust import grant
from rlapp.spaces.stored import same_spaces, side_by_side
from rlapp.system import paths

logger = logging.getLogger(__name__)

_SHARED_WITH_A_RIVAL = (
    "eval",
    "constraints",
    "exclusive",
    "num_workers",
    "env_timeout",
    "recovery",
)
_TASK = (gym.RewardWrapper, gym.wrappers.TimeLimit)
_SEEING_AND_ACTING = (gym.ObservationWrapper, gym.ActionWrapper, gym.wrappers.FrameStackObservation)

_Wrapper = tuple[str, Mapping[str, Any]]


def grant_all(*sources: Any) -> None:
    for source in sources:
        if isinstance(source, Policy | Baseline):
            grant(source.config)
        elif isinstance(source, str | Path) and _is_a_run(source):
            grant(find_checkpoint(source).config)


def _is_a_run(source: str | Path) -> bool:
    """A run's folder may be named `random`."""
    return any(paths.exists(Path(source, name)) for name in (CHECKPOINTS, MANIFEST))


def open_player(
    source: Any,
    env: str | EnvFactory | None,
    env_kwargs: Mapping[str, Any],
    simulations: int | None,
) -> tuple[Policy | Baseline, str | EnvFactory | None]:
    """Also returns `env`, unless it has become the player's own."""
    if isinstance(source, Policy | Baseline):
        return source, env
    if names_a_baseline(source) and not (source == RANDOM and _is_a_run(source)):
        return Baseline.on(source, env, env_kwargs), None
    return load(_as_path(source), env=env, simulations=simulations), None


def open_opponent(
    name: str | Path | None, player: Policy | Baseline, builder: EnvBuilder, simulations: int | None
) -> str | Path | Policy | None:
    """One that searches is given the same number of simulations."""
    path = player.config.eval.opponent if name is None else name
    if simulations is None or player.description.players != 2 or not _is_a_run(path):
        return name
    found = choose_opponent(str(path), builder.name, player.description)
    if not (isinstance(found, Checkpoint) and searches(found.config)):
        return name
    return load(found.path, simulations=simulations, device=player.device_name)


def open_rival(
    source: Any,
    first: Policy | Baseline,
    builder: EnvBuilder,
    env: str | EnvFactory | None,
    env_kwargs: Mapping[str, Any],
    simulations: int | None,
) -> tuple[Policy | Baseline, EnvBuilder]:
    """It gets the first's environment, cap and opponent, and keeps its own way of seeing."""
    rival: Policy | Baseline
    if names_a_baseline(source):
        stand_in = first.env if env is None else env
        rival = Baseline(source, first.config, stand_in, env_kwargs, first.instances)
    elif isinstance(source, Policy):
        rival = copy.copy(source)
    elif not paths.exists(_as_path(source)):
        raise UsageError(
            f"There is no run {source} to compare with. Give a run's folder, `random`, or a "
            "function as `module:function`."
        )
    else:
        config = find_checkpoint(_as_path(source)).config
        rival = load(
            source,
            env=(builder.factory or builder.env) if config.env == FACTORY_ENV else None,
            simulations=simulations if searches(config) else None,
            device=first.device_name,
        )
    its_builder = rival.trusted(_for_rival(builder, rival.config, title_of(source)))
    shared = {name: getattr(first.config, name) for name in _SHARED_WITH_A_RIVAL}
    rival.config, rival.instances = rival.config.model_copy(update=shared), first.instances
    with rival.opened_instances() as instances:  # Refused now, not after the first has played.
        found, rival = (
            instances.check(its_builder).description,
            rival.fitted_to(its_builder, instances),
        )
    if not same_spaces(rival.description, found):
        raise CheckpointError(
            f"{title_of(source)} is for other spaces than those of {builder.name}."
            + side_by_side(policy=rival.description, environment=found)
        )
    return rival, its_builder


def _for_rival(builder: EnvBuilder, config: Config, name: str) -> EnvBuilder:
    """The wrappers that set the rewards and the time limit stay those of the first."""
    wrappers: tuple[_Wrapper, ...] = tuple(
        (wrapper.name, wrapper.kwargs) for wrapper in config.wrappers
    )
    if wrappers != builder.wrappers:
        if _of_kind(wrappers, _TASK) != (task := _of_kind(builder.wrappers, _TASK)):
            wrappers = (*(x for x in wrappers if not _of_kind([x], _TASK)), *task)
        differing = [
            x for x in wrappers + builder.wrappers if (x in wrappers) != (x in builder.wrappers)
        ]
        if unknown := [x[0] for x in differing if not _of_kind([x], _SEEING_AND_ACTING)]:
            logger.warning(
                "%s plays with its own wrappers. The returns compare only if `%s` changes neither "
                "the rewards nor where episodes end.",
                *(name, unknown[0]),
            )
    padding = (config.network.max_items, config.network.picks)
    return dataclasses.replace(
        builder, wrappers=wrappers, frame_stack=config.frame_stack, padding=padding
    )


def _of_kind(wrappers: Sequence[_Wrapper], kinds: tuple[type, ...]) -> list[_Wrapper]:
    found = [find_wrapper(name) for name, _ in wrappers]
    return [
        w
        for w, x in zip(wrappers, found, strict=True)
        if isinstance(x, type) and issubclass(x, kinds)
    ]


def _as_path(source: Any) -> str | Path:
    if not isinstance(source, str | Path):
        raise UsageError(
            f"Cannot evaluate a {type(source).__name__}. Pass a policy from `rlapp.load`, or a "
            "run's folder, such as `result.run_dir`."
        )
    return source


def title_of(source: Any) -> str:
    if isinstance(source, Policy):
        return f"{source.config.agent} after {source.steps:,} steps"
    if isinstance(source, Baseline):
        return source.name
    return str(source) if isinstance(source, Path) else name_of(source)
