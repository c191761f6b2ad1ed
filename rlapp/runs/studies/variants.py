"""The configs that a sweep compares: each agent at each point of a grid."""

import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from rlapp.agents import BUILT_IN
from rlapp.configs import loader
from rlapp.configs.agent_lookup import agent_name
from rlapp.configs.documents import parse_value
from rlapp.configs.schema import Config, section_of
from rlapp.errors import UsageError
from rlapp.runs.storage.trust import require_trusted_target
from rlapp.runs.studies.environments import (
    as_trained,
    default_agent,
    opened_instances,
    reward_threshold,
)
from rlapp.runs.studies.names import describe, digest
from rlapp.runs.studies.pool import on_one_core
from rlapp.runs.studies.request import Request
from rlapp.runs.training.fit import resolve_for_training

MAX_RUNS = 10_000


@dataclass(frozen=True)
class Variant:
    config: Config
    settings: dict[str, Any]  # Its point of the grid.
    target_return: float | None
    request: Request

    @property
    def folder_name(self) -> str:
        """Readable, and different for different settings, even where letter case is ignored."""
        name = ",".join([self.config.agent, *describe(dict(sorted(self.settings.items())))])
        safe = re.sub(r"[^\w.,=+-]+", "_", name.lower(), flags=re.ASCII)[:100]
        return name if safe == name else f"{safe}-{digest(name)}"

    def with_config(self, config: Config) -> "Variant":
        """With other defaults. A target that came from a stopping rule follows that rule."""
        target, stop = self.target_return, config.stop.target_return
        if stop is not None and target == self.config.stop.target_return:
            target = stop
        return replace(self, config=config, target_return=target)


def parse_grid(
    axes: Sequence[str], reserved: Sequence[str] = ("seed", "agent")
) -> dict[str, list[Any]]:
    """Reads `KEY=A,B` flags. A comma inside brackets or quotes belongs to its value."""
    grid: dict[str, list[Any]] = {}
    for axis in axes:
        key, _, text = (part.strip() for part in axis.partition("="))
        values, depth = [""], 0
        for token in re.findall(r"""(?s)"[^"]*"|'[^']*'|.""", text):
            depth += (token in "[({") - (token in "])}")
            if token == "," and depth == 0:
                values.append("")
            else:
                values[-1] += token
        if not key or not all(map(str.strip, values)):
            raise UsageError(f"Expected --grid KEY=A,B, such as ppo.epochs=4,8, but got {axis!r}.")
        if key.lower() in reserved:
            flag = "--seeds N" if key.lower() == "seed" else "--agent A --agent B"
            raise UsageError(f"{key} is not for --grid. Use {flag}.")
        grid.setdefault(key, []).extend(map(parse_value, values))
    return grid


def plan_variants(
    target: str,
    agents: Sequence[str],
    grid: Mapping[str, Sequence[Any]],
    overrides: Mapping[str, Any],
    target_return: float | None = None,
    trust: bool = False,
) -> list[Variant]:
    """Resolves and checks every variant. One agent's keys make no variants of another agent."""
    points = list(itertools.islice(itertools.product(*grid.values()), MAX_RUNS + 1))
    if len(points) > MAX_RUNS:
        raise UsageError(f"A sweep holds at most {MAX_RUNS:,} runs. Make the grid smaller.")
    found: dict[str, tuple[Config, dict[str, Any], Request]] = {}
    stops: dict[str, list[float]] = {}
    first = {**overrides, **dict(zip(grid, points[0], strict=True))}
    require_trusted_target(target, first, trust)
    are_named = bool(agents)
    with _each_message_once():
        if not agents:
            agents = [default_agent(target, _for_agent(first, "", list(BUILT_IN)))]
        agents = list(map(agent_name, agents))
        for key in grid:
            if _section(key) in set(BUILT_IN) - set(map(section_of, agents)):
                raise UsageError(f"--grid {key} changes nothing. Add --agent {_section(key)}.")
    with _each_message_once(), opened_instances() as instances:
        for agent, point in itertools.product(agents, points):
            settings = _for_agent(dict(zip(grid, point, strict=True)), agent, agents)
            flags = {**_for_agent(overrides, agent, agents), **settings, "agent": agent}
            config = on_one_core(resolve_for_training(target, flags, None, instances, agents))
            given = {key: x for key, x in flags.items() if key != "agent" or are_named}
            request = Request.of(target, given, agents)
            found.setdefault(loader.to_toml(config), (config, settings, request))
            # --steps turns off the preset's stopping rule, but its return is still the goal.
            flags.pop("steps", None)
            stop = loader.resolve(target, overrides=flags, other_agents=agents).stop.target_return
            stops.setdefault(config.env, []).extend([] if stop is None else [stop])

    targets = {}
    for config, *_ in found.values():
        if config.env not in targets:
            # The lowest, because a run that stopped there had no chance to reach a higher one.
            goal = min(stops[config.env], default=reward_threshold(config))
            targets[config.env] = goal if target_return is None else target_return
    configs, settings_of, requests = zip(*found.values(), strict=True)
    with _each_message_once():
        planned = zip(as_trained(configs), settings_of, requests, strict=True)
    return [Variant(x, settings, targets[x.env], request) for x, settings, request in planned]


def _section(key: str) -> str:
    return key.partition(".")[0].lower()


def _for_agent(settings: Mapping[str, Any], agent: str, agents: Sequence[str]) -> dict[str, Any]:
    others = set(map(section_of, agents)) - {section_of(agent)}
    return {key: value for key, value in settings.items() if _section(key) not in others}


@contextmanager
def _each_message_once() -> Iterator[None]:
    seen = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in seen
        seen.add(record.getMessage())
        return new

    loader.logger.addFilter(is_new)
    try:
        yield
    finally:
        loader.logger.removeFilter(is_new)
