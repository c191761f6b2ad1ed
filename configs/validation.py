"""Checks settings against the schema and against each other, and says how to mend them."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from rlapp.configs.agent_lookup import agent_sections, agent_title, built_in_agents
from rlapp.configs.agent_settings import must_divide
from rlapp.configs.keys import Table, schema_fields
from rlapp.configs.schema import Config, section_of
from rlapp.configs.search_settings import SearchSettings
from rlapp.errors import UsageError

_MAX_REPORTED = 5


def report(problems: list[str]) -> None:
    """Raises the problems, if there are any, as one error."""
    if len(problems) > _MAX_REPORTED:
        problems = [*problems[:_MAX_REPORTED], f"And {len(problems) - _MAX_REPORTED} more."]
    if problems:
        raise UsageError("\n".join(problems))


def validate(settings: Table, schema: type[Config], source_of: Callable[[str], str]) -> Config:
    """Checks each value. `source_of` gives the start of a message about a dotted key."""
    try:
        config = schema.model_validate(settings)
    except ValidationError as error:
        faults: dict[str, list[Any]] = {}  # A union has a fault for each of its choices.
        for fault in error.errors():
            faults.setdefault(_dotted_key(settings, fault), []).append(fault)
        report([source_of(key) + _explain(key, found, schema) for key, found in faults.items()])
        raise
    # Equal runs have equal configs, whatever was said about the agents that they do not use.
    unused = set(agent_sections(schema)) - {section_of(config.agent)}
    return config.model_copy(update={name: type(getattr(config, name))() for name in unused})


def _dotted_key(settings: Table, fault: Any) -> str:
    if fault["type"] == "missing":
        return ".".join(part for part in fault["loc"] if isinstance(part, str))
    parts = []
    value: Any = settings
    for part in fault["loc"]:
        if not isinstance(value, dict | list):
            break
        if isinstance(value, dict):
            if part not in value:
                break
            parts.append(part)
        elif not isinstance(part, int):
            break
        value = value[part]
    return ".".join(parts)


def _explain(key: str, faults: list[Any], schema: type[Config]) -> str:
    kind, given = faults[0]["type"], faults[0]["input"]
    if kind == "missing":
        example = ', such as env = "CartPole-v1"' if key == "env" else ""
        return f"{key} is missing. Add it{example}."
    if kind in {"value_error", "assertion_error"} and "should" not in faults[0]["msg"]:
        return f"{key}: {faults[0]['ctx']['error']}"  # From a validator of the user's own.
    shown = str(given).lower() if isinstance(given, bool) else repr(given)[:60]
    if kind in {"model_type", "dict_type"}:
        inside = (name for name, _ in schema_fields(schema) if name.startswith(f"{key}."))
        example = next(inside, f"{key}.NAME")
        return f"{key} is a table of settings, not {shown}. Set a key in it, such as {example}."
    wanted = ", or ".join(dict.fromkeys(_wanted(fault) for fault in faults))
    return f"{key} is {shown}, but should {wanted.replace(', or be ', ', or ')}."


def _wanted(fault: Any) -> str:
    if fault["type"].startswith("bool"):
        return "be true or false"
    if fault["type"].startswith("float"):
        return "be a number such as 0.5 or 3e-4"
    return re.sub(r"^.*?should | after validation.*$", "", fault["msg"])


def check_together(config: Config) -> None:
    """Refuses settings that are each in range but cannot be used together."""
    problems = config.agent_settings.problems(config.num_envs) or must_divide(
        "optimizer.chunks",
        config.optimizer.chunks,
        "the batch of a gradient step",
        config.minibatch_size,
    )
    if config.network.recurrent and not config.agent_settings.recurrent:
        able = built_in_agents(lambda settings: settings.recurrent)
        other = "Give" if config.dataset else f"Use --agent {able[0]}, or give"
        problems.append(
            f"network.recurrent works only with {', '.join(map(agent_title, able))}, not with "
            f"{config.agent}. {other} the agent a short memory with frame_stack."
        )
    if config.exploration.bonus and isinstance(config.agent_settings, SearchSettings):
        problems.append(
            f"exploration.bonus does not work with {config.agent}, which searches. Drop it, or "
            "use an agent without a search."
        )
    if config.constraints and config.agent_settings.needs_rules:
        problems.append(
            f"constraints do not work with {config.agent}, which plans with the real rewards. Use "
            "another agent."
        )
    if config.network.items or config.network.picks:
        if config.frame_stack > 1:
            problems.append(
                "frame_stack cannot stack a set, as its rows are in no order. Use "
                "network.recurrent."
            )
        if config.network.encoder not in ("auto", "dense"):
            problems.append("network.items and network.picks need rlapp's own network.encoder.")
    if config.exclusive and config.replicas != 1:
        problems.append("exclusive=true allows one instance of the environment. Set replicas to 1.")
    if not config.eval.episodes and (config.stop.patience or config.stop.target_return is not None):
        problems.append(
            "stop.target_return and stop.patience need evaluations, and eval.episodes is 0. "
            "Drop them, or evaluate."
        )
    if config.dataset:
        online = {
            "constraints": config.constraints,
            "demonstrations": config.demonstrations,
            "exploration.bonus": config.exploration.bonus,
            "overlap": config.overlap,
            "baseline": config.baseline and not config.has_env,
            "eval.video_every": config.eval.video_every is not None and not config.has_env,
        }
        problems += [
            f"{x} cannot be used with a dataset alone. Drop it." for x in online if online[x]
        ]
    if config.baseline and not config.eval.episodes:
        problems.append(
            "A baseline needs evaluations, and eval.episodes is 0. Drop it, or evaluate."
        )
    if config.pruning.start > config.pruning.end:
        problems.append(
            f"pruning.start ({config.pruning.start}) is after pruning.end ({config.pruning.end}). "
            "Lower the start or raise the end."
        )
    report(problems)
