"""Checks an agent from its settings to its export, on a small task and on the CPU."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rlapp.configs.agent_settings import OfflineSettings
from rlapp.configs.loader import resolve
from rlapp.envs.checks.thorough import Finding
from rlapp.envs.make.builder import FACTORY_ENV
from rlapp.errors import RlappError, UsageError
from rlapp.runs.agent_checks.task import Signposts
from rlapp.system.tf_import import import_tensorflow
from rlapp.system.tracebacks import user_traceback

_FIXED = {"device": "cpu", "num_workers": 0, "threads": 1}


def check_agent(agent: str | type, settings: Mapping[str, Any] | None = None) -> None:
    """Runs the checks of `rlapp check-agent`, and raises an `RlappError` at the first that fails.

    Args:
        agent: A built-in agent's name, or your own, as "module:Class" or the class itself.
        settings: Any config keys, as for `rlapp.train`.
    """
    for topic, level, text in agent_findings(agent, settings or {}):
        if level == "fault":
            raise RlappError(f"The agent failed the check of its {topic}: {text}")


def agent_findings(agent: str | type, settings: Mapping[str, Any]) -> Iterator[Finding]:
    """Reports as it goes. It ends at a fault, which hides whatever follows."""
    config = resolve(FACTORY_ENV, overrides={**_FIXED, **settings, "agent": agent})
    if isinstance(config.agent_settings, OfflineSettings):
        raise UsageError(
            f"{config.agent} learns from a log, and the checks are for agents that collect steps. "
            "Try it on a small dataset, from `rlapp eval --record DIR`."
        )
    import_tensorflow()
    from rlapp.runs.agent_checks.compiled_task import CompiledSignposts
    from rlapp.runs.agent_checks.of_learner import CannotCheckError, LearnerChecks
    from rlapp.runs.agent_checks.of_run import RunChecks

    kind: Any = CompiledSignposts if config.agent_settings.needs_rules else Signposts
    task = partial(kind, type(config.agent_settings))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as resources:
        resources.enter_context(_without_remarks())
        learner, run = LearnerChecks(config, task, resources), RunChecks(config, task, Path(folder))
        checks: dict[str, Callable[[], str]] = {
            "settings": run.settings,
            "updates": learner.updates,
            "losses": learner.losses,
            "replicas": learner.replicas,
            "GPU": learner.gpu,
            "learning": run.learning,
            "resuming": run.resuming,
            "export": run.export,
        }
        for topic, check in checks.items():
            try:
                yield Finding(topic, "ok", check())
            except CannotCheckError as obstacle:
                yield Finding(topic, "warning", f"Not checked: {obstacle}")
            except Exception as error:
                is_worded = isinstance(error, RlappError)
                yield Finding(topic, "fault", str(error) if is_worded else user_traceback(error))
                return


@contextlib.contextmanager
def _without_remarks() -> Iterator[None]:
    """What a run says of itself would break up the report."""
    logger = logging.getLogger("rlapp.runs")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
