"""Checks settings against the schema and against each other, and says how to mend them."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from rlapp.configs.keys import AGENTS, Table, schema_fields
from rlapp.configs.schema import Config
from rlapp.errors import UsageError

_MAX_REPORTED = 5


def report(problems: list[str]) -> None:
    """Raises the problems, if there are any, as one error."""
    if len(problems) > _MAX_REPORTED:
        problems = [*problems[:_MAX_REPORTED], f"And {len(problems) - _MAX_REPORTED} more."]
    if problems:
        raise UsageError("\n".join(problems))


def validate(settings: Table, source_of: Callable[[str], str]) -> Config:
    """Checks each value. `source_of` gives the start of a message about a dotted key."""
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        faults: dict[str, list[Any]] = {}  # A union has a fault for each of its choices.
        for fault in error.errors():
            faults.setdefault(_dotted_key(settings, fault), []).append(fault)
        report([source_of(key) + _explain(key, found) for key, found in faults.items()])
        raise
    # Equal runs have equal configs, whatever was said about the agents that they do not use.
    unused = {name: Config.model_fields[name].default for name in AGENTS if name != config.agent}
    return config.model_copy(update=unused)


def _dotted_key(settings: Table, fault: Any) -> str:
    parts = []
    value: Any = settings
    for part in fault["loc"]:
        if not isinstance(value, dict | list):
            break
        if isinstance(value, dict):
            if part not in value:
                parts += [part] if fault["type"] == "missing" else []
                break
            parts.append(part)
        elif not isinstance(part, int):
            break
        value = value[part]
    return ".".join(parts)


def _explain(key: str, faults: list[Any]) -> str:
    kind, given = faults[0]["type"], faults[0]["input"]
    if kind == "missing":
        example = ', such as env = "CartPole-v1"' if key == "env" else ""
        return f"{key} is missing. Add it{example}."
    shown = str(given).lower() if isinstance(given, bool) else repr(given)[:60]
    if kind in {"model_type", "dict_type"}:
        inside = (name for name, _ in schema_fields() if name.startswith(f"{key}."))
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
    problems = []
    rollout = config.num_envs * config.agent_settings.rollout_steps
    if config.agent == "ppo":
        problems += _check_divides(
            "ppo.minibatches", config.ppo.minibatches, "num_envs x ppo.rollout_steps", rollout
        )
    if not problems:
        batch = config.minibatch_size
        problems += _check_divides(
            "optimizer.chunks", config.optimizer.chunks, "the batch of a gradient step", batch
        )
    if config.network.recurrent and config.agent != "ppo":
        problems.append(
            f"network.recurrent works only with PPO, not with {config.agent}. "
            "Use --agent ppo, or give the agent a short memory with frame_stack."
        )
    if config.pruning.start > config.pruning.end:
        problems.append(
            f"pruning.start ({config.pruning.start}) is after pruning.end ({config.pruning.end}). "
            "Lower the start or raise the end."
        )
    if config.agent == "muzero":
        muzero = config.muzero
        window = muzero.rollout_steps + muzero.unroll_steps + muzero.target_steps + 1
        if muzero.replay_size < config.num_envs * window:
            problems.append(
                f"muzero.replay_size ({muzero.replay_size}) must hold num_envs x (rollout_steps + "
                f"unroll_steps + target_steps + 1). Raise it to {config.num_envs * window} or more."
            )
    report(problems)


def _check_divides(key: str, parts: int, name: str, total: int) -> list[str]:
    if total % parts == 0:
        return []
    divisors = (n for n in range(1, min(total, 4096) + 1) if total % n == 0)
    nearest = min(divisors, key=lambda n: abs(n - parts))
    return [f"{key} ({parts}) must divide {name} ({total}). Try {key}={nearest}."]
