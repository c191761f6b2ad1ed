"""Finds what `agent` names: a built-in agent, or a user's own as `module:Class`."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from rlapp.agents import BUILT_IN
from rlapp.configs.agent_settings import AgentSettings
from rlapp.configs.schema import Config, section_of
from rlapp.errors import UsageError
from rlapp.system.tf_import import import_tensorflow
from rlapp.system.user_imports import import_user_object

DEFAULT_AGENT = next(iter(BUILT_IN))
FILE_KEYS = ("about", "for", "preset", "tune")  # What a file may hold beside its settings.


class UncheckedSettings(BaseModel):
    """The section of a user's agent that has not been imported."""

    model_config = ConfigDict(extra="allow", frozen=True)


def agent_name(agent: Any) -> str:
    """What a config stores for a name in any letter case, a `module:Class` or a class."""
    if isinstance(agent, type):
        if "<locals>" in agent.__qualname__:
            raise UsageError(
                f"The agent {agent.__name__} is defined inside a function, where its checkpoints "
                "could not find it again. Define it at the top level of a module."
            )
        agent = f"{agent.__module__}:{agent.__qualname__}"
    name = agent.strip() if isinstance(agent, str) else ""
    if name.lower() in BUILT_IN:
        return name.lower()
    section = section_of(name)
    if ":" not in name or not section.isidentifier():
        *most, last = map(repr, BUILT_IN)
        raise UsageError(
            f"agent is {repr(agent)[:60]}, but should be {', '.join(most)} or {last}, "
            "or a class of your own as `module:Class`."
        )
    if section in (*Config.model_fields, *FILE_KEYS, *dir(Config)) or section.startswith("_"):
        raise UsageError(
            f"The settings of {name} would be the table [{section}], and a config cannot give "
            "them that name. Rename the class."
        )
    return name


def agent_class(agent: str) -> Any:
    """Imports the agent, and with it TensorFlow."""
    import_tensorflow()  # Before the agent's module does, which would be loud and uncached.
    if agent in BUILT_IN:
        return getattr(importlib.import_module(f"rlapp.agents.{agent}.agent"), BUILT_IN[agent])
    found = import_user_object(agent)
    settings = getattr(found, "Settings", None) if isinstance(found, type) else None
    if not (isinstance(settings, type) and issubclass(settings, AgentSettings)):
        raise UsageError(
            f"{agent} is not an agent. Name a subclass of rlapp.parts.Agent, whose `Settings` is "
            "a subclass of rlapp.parts.AgentSettings."
        )
    return found


def settings_class(agent: str) -> type[AgentSettings]:
    """For a built-in agent, this imports no TensorFlow."""
    if agent in BUILT_IN:
        module = importlib.import_module(f"rlapp.agents.{agent}.settings")
        return getattr(module, f"{BUILT_IN[agent]}Settings")
    return agent_class(agent).Settings


def built_in_agents(such_that: Callable[[type[AgentSettings]], Any]) -> list[str]:
    return [name for name in BUILT_IN if such_that(settings_class(name))]


def self_play_agent() -> str:
    return built_in_agents(lambda x: 2 in x.players and not x.needs_rules)[0]


def agent_title(agent: str) -> str:
    """How text names an agent. It imports nothing of the user's."""
    return settings_class(agent).title if agent in BUILT_IN else agent


def config_class(agent: str, import_agent: bool = True) -> type[Config]:
    """`Config`, with a section for `agent` and for each built-in agent."""
    sections: dict[str, type[BaseModel]] = {name: settings_class(name) for name in BUILT_IN}
    if agent not in BUILT_IN:
        sections[section_of(agent)] = settings_class(agent) if import_agent else UncheckedSettings
    return _with_sections(tuple(sections.items()))


@functools.cache
def _with_sections(sections: tuple[tuple[str, type[BaseModel]], ...]) -> type[Config]:
    fields: dict[str, Any] = {
        name: (kind, Field(default_factory=dict, validate_default=True)) for name, kind in sections
    }
    return create_model("Config", __base__=Config, **fields)


def agent_sections(schema: type[Config]) -> list[str]:
    return [name for name in schema.model_fields if name not in Config.model_fields]
