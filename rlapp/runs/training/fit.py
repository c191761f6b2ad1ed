"""Checks a run's environment, and that the agent and the config fit it. Needs no TensorFlow."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlapp.configs.agent_lookup import (
    DEFAULT_AGENT,
    agent_title,
    built_in_agents,
    self_play_agent,
    settings_class,
)
from rlapp.configs.agent_settings import AgentSettings, OfflineSettings, Traits
from rlapp.configs.loader import resolve, with_overrides
from rlapp.configs.schema import Config, section_of
from rlapp.configs.validation import check_together
from rlapp.envs.checks.probe import Probe, reported_keys, trains_as_batch
from rlapp.envs.make.builder import EnvBuilder, SeveralAgentsError
from rlapp.envs.vector.instances import Instances
from rlapp.errors import RlappError, UsageError
from rlapp.runs.cpu_tuning import set_threads
from rlapp.runs.datasets.reading import Dataset, read_dataset
from rlapp.runs.evaluation.frames import prepare_to_render
from rlapp.runs.evaluation.limits import require_reported
from rlapp.runs.evaluation.scoring import check_eval_settings
from rlapp.runs.policy_base import EnvFactory
from rlapp.runs.trackers.senders import require_trackers
from rlapp.runs.training.memory import check_memory
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import convolved_images
from rlapp.spaces.roles import regrouped, role_descriptions, role_named
from rlapp.spaces.sets import check_sets, differs_only_in_rows
from rlapp.spaces.stored import same_spaces, side_by_side
from rlapp.system.gpus import device_kind, split_cpu
from rlapp.system.tf_import import if_imported

logger = logging.getLogger(__name__)

_ACTIONS = {
    "continuous": "a continuous one",
    "discrete": "a discrete one",
    "one_choice": "one discrete choice",
}


def check_env(config: Config, factory: EnvFactory | None, instances: Instances) -> Probe:
    """The quick check, which `instances` makes once however often it is asked."""
    instances.follow(config)
    builder = EnvBuilder.from_config(config, factory)
    if config.eval.video_every is not None:
        prepare_to_render(builder)
    with if_imported(lambda: _prepare_tensorflow(config)):
        found = instances.check(builder)
    if config.exclusive and config.num_envs > (rows := _rows_of_one(builder, found)):
        raise UsageError(
            "exclusive=true allows one instance of the environment. "
            f"Set num_envs to {rows}, not {config.num_envs}."
        )
    return found


def _rows_of_one(builder: EnvBuilder, found: Probe) -> int:
    return found.rows if trains_as_batch(builder, found) else 1


def _prepare_tensorflow(config: Config) -> None:
    """Threads and devices are fixed by the first tensor, which a user's file may well make."""
    set_threads(config, None, has_kernel=config.native_kernels)
    if device_kind(config.device) == "CPU" and config.replicas > 1:
        split_cpu(config.replicas)


def with_whole_batches(config: Config, factory: EnvFactory | None, found: Probe) -> Config:
    """Raises `num_envs` to a multiple of the rows that one instance fills."""
    rows = _rows_of_one(EnvBuilder.from_config(config, factory), found)
    count = math.ceil(config.num_envs / rows) * rows
    if count == config.num_envs:
        return config
    logger.info(
        "num_envs is now %d, as each instance of %s fills %d rows.", count, config.env, rows
    )
    return with_overrides(config, {"num_envs": count})


def resolve_for_training(
    target: str | Path,
    overrides: Mapping[str, Any],
    factory: EnvFactory | None,
    instances: Instances,
    other_agents: Sequence[str] = (),
) -> Config:
    """A new run's config. Unless an agent is named, it gets the first built-in one that fits."""

    def default_agent(config: Config) -> str:
        with suppress(SeveralAgentsError):
            check_env(config, factory, instances)
        if instances.is_duel(config, factory):
            return self_play_agent()
        description = check_env(config, factory, instances).description
        return next(iter(fitting_agents(description)), DEFAULT_AGENT)

    return resolve(
        target,
        overrides=overrides,
        default_agent=default_agent,
        traits=lambda config: find_traits(config, factory, instances),
        other_agents=other_agents,
    )


def find_traits(config: Config, factory: EnvFactory | None, instances: Instances) -> Traits | None:
    """For an agent whose defaults depend on the environment. A fault is left for the run."""
    try:
        found = check_env(config, factory, instances)
    except RlappError:
        return None
    description = found.description
    return Traits(
        all(own.is_one_choice for own in role_descriptions(description)),
        any(image.large for image in convolved_images(description, config).values()),
        all(leaf.observation_dtype == "int64" for leaf in description.observations.leaves),
        found.short_episodes,
        len(description.roles) > 1,
        bool(description.team and description.team.has_rivals),
        bool(description.goals and description.computes_rewards),
        found.few_rounds,
    )


def evaluation_builder(config: Config, factory: EnvFactory | None) -> EnvBuilder:
    """What training evaluates on."""
    return EnvBuilder.for_evaluation(config, config.eval.env or factory, config.eval.env_kwargs)


def check_held_out(config: Config, factory: EnvFactory | None, instances: Instances) -> None:
    """A wrong path to the test data must not wait for the first evaluation to be found."""
    given = [key for key in ("env", "env_kwargs", "reset_options") if getattr(config.eval, key)]
    if config.eval.episodes and given:
        builder = evaluation_builder(config, factory)
        own, held_out = check_env(config, factory, instances), instances.check(builder)
        both = (own.description, held_out.description)
        if not (same_spaces(*both) or differs_only_in_rows(*both, config)):
            raise UsageError(
                f"With eval.{' and eval.'.join(given)}, there are other spaces than in training."
                + side_by_side(training=own.description, evaluation=held_out.description)
            )


def fitting_agents(description: EnvDescription) -> list[str]:
    """Those that need nothing more than these spaces."""
    online = built_in_agents(lambda x: not (x.needs_rules or issubclass(x, OfflineSettings)))
    return [name for name in online if misfit(settings_class(name), description) is None]


def misfit(settings: type[AgentSettings], description: EnvDescription) -> str | None:
    """What the environment is, if an agent with these settings cannot take it."""
    if description.roles[1:]:
        return next(
            filter(None, (misfit(settings, x) for x in role_descriptions(description))), None
        )
    if description.players not in settings.players:
        return "is a two-player game" if description.players == 2 else "has one player"
    leaves = description.actions.leaves
    discrete = [leaf.choices is not None for leaf in leaves]
    takes_the_actions = {
        "any": True,
        "continuous": not any(discrete),
        "discrete": all(discrete),
        "one_choice": description.is_one_choice,
    }
    if not takes_the_actions[settings.actions]:
        return f"has the action space {description.action_space}, not {_ACTIONS[settings.actions]}"
    return "has action masks" if description.has_masks and not settings.masks else None


def with_roles(
    config: Config, found: EnvDescription, stored: EnvDescription | None = None
) -> EnvDescription:
    """With the roles and the state that the run uses. Those of `stored` weights come first."""
    if not (team := found.team):
        return found
    wanted, sees_state = (
        config.roles,
        config.agent_settings.sees_state() and not config.demonstrations,
    )
    if stored:
        wanted, sees_state = defaultdict(tuple), bool(stored.state_size)
        for role in team.roles:
            for agent in role.agents:
                wanted[role_named(stored, agent, role.part).name if stored.team else "agent"] += (
                    agent,
                )
    team = replace(regrouped(team, wanted), state_size=team.state_size * sees_state)
    if team.has_rivals is None and config.eval.opponents:
        team = replace(team, has_rivals=True)
    return replace(found, team=team)


def config_of_role(config: Config, whole: EnvDescription, own: EnvDescription) -> Config:
    share = len(own.team.agents) / len(whole.team.agents) if own.team and whole.team else 1
    return config.model_copy(update={"num_envs": round(config.num_envs * share)})


def check_new_run(
    config: Config, factory: EnvFactory | None, instances: Instances
) -> tuple[Config, EnvDescription, Dataset | None]:
    """All that a new run is refused for at once. Returns its config, spaces and any data."""
    if config.has_env and (unfit := check_env(config, factory, instances).unfit):
        raise UsageError(unfit)
    config, description, data = check_run(config, factory, instances)
    _check_constraints(config, factory)
    if config.demonstrations:
        data = read_dataset(config.demonstrations, config, description)
    return config, description, data


def check_run(
    config: Config, factory: EnvFactory | None, instances: Instances
) -> tuple[Config, EnvDescription, Dataset | None]:
    """The part of that which a resumed run must pass too."""
    description, data = None, None
    if config.has_env or not config.dataset:
        found = check_env(config, factory, instances)
        description = found.description
        config = config if config.dataset else with_whole_batches(config, factory, found)
    if config.dataset:
        data = read_dataset(config.dataset, config, description)
        description = data.description
    assert description
    instances.follow(config)
    check_fit(config, description)
    require_trackers(config)
    if config.has_env:
        check_held_out(config, factory, instances)
    return config, description, data


def _check_constraints(config: Config, factory: EnvFactory | None) -> None:
    wanted = [limit.key for limit in config.limits]
    if (
        wanted
        and (keys := reported_keys(EnvBuilder.from_config(config, factory), wanted)) is not None
    ):
        require_reported(config.limits, keys, config.env)


def check_fit(config: Config, description: EnvDescription) -> None:
    """Refuses an agent, a size or an evaluation that does not fit the environment."""
    settings, title = config.agent_settings, agent_title(config.agent)
    if isinstance(settings, OfflineSettings) != bool(config.dataset):
        offline = " or ".join(built_in_agents(lambda x: issubclass(x, OfflineSettings)))
        raise UsageError(
            f"{title} needs to try actions, and cannot learn from a dataset alone. Use --agent "
            f"{offline}, or give the dataset as --demonstrations."
            if config.dataset
            else f"{title} learns from a log. Give it one with --dataset DIR."
        )
    if config.dataset and description.team:
        raise UsageError(f"A dataset holds one agent's episodes, and {config.env} has several.")
    if cause := misfit(type(settings), description):
        others = " or ".join(f"--agent {name}" for name in fitting_agents(description))
        raise UsageError(
            f"{title} cannot learn {config.env}, which {cause}. "
            + (f"Use {others}." if others else "No built-in agent can.")
        )
    if config.steps < settings.steps_before_learning() and not config.demonstrations:
        logger.warning(
            "The run ends before %s.learning_starts, so it will learn nothing.",
            section_of(config.agent),
        )
    if config.roles and not description.team:
        raise UsageError(f"{config.env} is no PettingZoo game of several agents. Drop `roles`.")
    if config.constraints and description.players == 2:
        raise UsageError("constraints do not work in self-play, where a cost is nobody's own.")
    description = with_roles(config, description)
    roles = role_descriptions(description)
    if roles[1:] and config.demonstrations:
        raise UsageError(f"Demonstrations are of one role, and {config.env} has several.")
    configs = [config_of_role(config, description, own) for own in roles]
    for own in configs if roles[1:] else ():
        check_together(own)
    check_sets(roles, config)
    check_memory(config, list(zip(configs, roles, strict=True)))
    check_eval_settings(config, description)
