"""What a study asks of its environment before any run starts.

The user's code may print, and stdout is for results, so each question sends that to stderr.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from rlapp.configs.agent_lookup import DEFAULT_AGENT
from rlapp.configs.schema import Config
from rlapp.envs.make.ids import find_spec
from rlapp.envs.vector.instances import Instances
from rlapp.errors import EnvError, RlappError, UsageError
from rlapp.runs.studies.releases import Release, releases
from rlapp.runs.studies.request import Request
from rlapp.runs.training.fit import (
    check_env,
    check_new_run,
    find_traits,
    resolve_for_training,
    with_whole_batches,
)


@contextmanager
def opened_instances() -> Iterator[Instances]:
    with redirect_stdout(sys.stderr), Instances() as instances:
        yield instances


def reward_threshold(config: Config) -> float | None:
    """Also refuses an unknown id once, where each run would otherwise fail on it."""
    with redirect_stdout(sys.stderr):
        return find_spec(config.env).reward_threshold if config.has_env else None


def default_agent(target: str, overrides: Mapping[str, Any]) -> str:
    """The agent that `rlapp train` would use."""
    try:
        with opened_instances() as instances:
            return resolve_for_training(target, overrides, None, instances).agent
    except EnvError:
        return DEFAULT_AGENT  # The fault may lie in one variant alone, whose runs will report it.


def as_trained(configs: Sequence[Config]) -> list[Config]:
    """Each with the `num_envs` that its run will have. A fault is left for that run to report."""
    settled = list(configs)
    with opened_instances() as instances:
        for index, config in enumerate(configs):
            with suppress(RlappError):
                found = check_env(config, None, instances)
                settled[index] = (
                    config if config.dataset else with_whole_batches(config, None, found)
                )
    return settled


def as_released(
    asked: Sequence[tuple[Request, Config]],
) -> list[tuple[Release, list[Config]]]:
    """For each release that took them all, its configs of requests that today give these."""
    found: list[tuple[Release, list[Config]]] = [(release, []) for release in releases()]
    with opened_instances() as instances:
        for request, today in asked:
            traits, probe = find_traits(today, None, instances), None
            with suppress(RlappError):
                probe = check_env(today, None, instances)
            players = probe.description.players if probe else 1
            for release, configs in found:
                if config := release.resolve(request, traits, players):
                    with suppress(UsageError):
                        configs.append(with_whole_batches(config, None, probe) if probe else config)
    return [(release, configs) for release, configs in found if len(configs) == len(asked)]


def trainable_config(target: str, overrides: Mapping[str, Any]) -> Config:
    """The config of `rlapp train`, or the refusal that it would give."""
    with opened_instances() as instances:
        config = resolve_for_training(target, overrides, None, instances)
        return check_new_run(config, None, instances)[0]
