"""The configs and names that earlier releases gave a study's command.

They stored no record of the command, and named a study after its resolved settings. So its folder
is found by resolving the command again with their defaults, which `releases.json` holds. That file
never changes: a study now notes its command and its defaults itself.
"""

import functools
import inspect
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlapp.configs.agent_lookup import settings_class
from rlapp.configs.agent_settings import AgentSettings, Range, Traits
from rlapp.configs.keys import Table, merge
from rlapp.configs.layers import Layer, LayerReader, named_agent
from rlapp.configs.loader import config_from_dict, differences, table_to_toml
from rlapp.configs.schema import Config, section_of
from rlapp.errors import UsageError
from rlapp.runs.studies.request import Request

_AGENT_SECTION = "AGENT"  # Its place among the shared settings.
_AGENT_BY_PLAYERS = {1: "ppo", 2: "muzero"}
_TRAITS = ("one_choice", "large_images", "discrete_observations")


@dataclass(frozen=True)
class Release:
    shared: Table  # The defaults of the settings that every run has, in the order it wrote them.
    added_later: list[str]  # Those that were part of a study's name only when they were changed.
    settings: dict[str, Table]  # What each of rlapp's settings classes declared.
    presets: dict[str, Table]

    def resolve(self, request: Request, traits: Traits | None, players: int) -> Config | None:
        """None if this release would have refused the command."""
        try:
            config = self._resolve(request, traits, players)
            is_known = not differences(config_from_dict(self._table(config)), config)
        except (UsageError, KeyError):
            return None
        return config if is_known else None

    def to_toml(self, config: Config) -> str:
        return table_to_toml(self._table(config))

    def identity(self, config: Config) -> str:
        """The text after which it named a study."""
        table, section = self._table(config), section_of(config.agent)
        declared = self._declared(config.agent)
        defaults = self.shared | {section: declared["fields"]}
        for key in (*self.added_later, *(f"{section}.{x}" for x in declared["added_later"])):
            head, _, name = key.rpartition(".")
            values, usual = (x[head] if head else x for x in (table, defaults))
            if name in values and values[name] == usual[name]:
                del values[name]
        return table_to_toml(table)

    def tuning(self, agent: str) -> dict[str, Range | list[Any]]:
        ranges = self._declared(agent)["tuning"].items()
        return {key: Range(**x) if isinstance(x, dict) else x for key, x in ranges}

    def _resolve(self, request: Request, traits: Traits | None, players: int) -> Config:
        document, overrides = request.document, request.overrides
        written_for = named_agent("", document)
        name = str(overrides.get("env", document.get("env")))
        preset = self._preset(document, name)
        agent = named_agent("", overrides) or written_for or preset.get("agent")
        agent = agent or _AGENT_BY_PLAYERS[players]
        section, declared = section_of(agent), self._declared(agent)
        reader = LayerReader(agent, [written_for, *request.other_agents])
        flags = reader.layer("", overrides)

        shared = {key: x for key, x in self.shared.items() if key not in (_AGENT_SECTION, "env")}
        fitted = declared["defaults_for"](traits) if traits else {}
        defaults = (shared | {section: declared["fields"]}, declared["defaults"], fitted)
        tuned = reader.layers("", preset | {"for": {}} if ":" in agent else preset)
        tuned = [layer.without("stop") for layer in tuned] if "steps" in flags.settings else tuned
        layers = [*(reader.layer("", table) for table in defaults), *tuned]
        own = [*reader.layers("", document), flags]
        if preset and name.lower() in self.presets:
            own.append(reader.layer("", {"env": self.presets[name.lower()]["env"]}))
        if _merged(layers + own, section).get("exclusive"):
            layers.append(reader.layer("", {"num_envs": 1}))
        return config_from_dict(_merged(layers + own, section) | {"agent": agent})

    def _preset(self, document: Table, env: str) -> Table:
        if str(document.get("preset")).lower() == "false":
            return {}
        names = [str(document.get("env")).lower(), env.lower()]
        names += sorted(
            (name for name, preset in self.presets.items() if preset["env"] == env),
            key=lambda name: (len(self.presets[name].get("env_kwargs", {})), len(name)),
        )
        return next((self.presets[name] for name in names if name in self.presets), {})

    def _declared(self, agent: str) -> Table:
        """A user's settings class declares what it does today, over what rlapp's did then."""
        kind = settings_class(agent)
        base = _built_in_base(kind)
        own = [x for x in kind.__mro__ if x not in base.__mro__]
        declared = dict(self.settings[base.__name__])
        by_traits = declared["defaults_for"]
        declared["defaults_for"] = lambda traits: by_traits.get(
            " ".join(name for name in _TRAITS if getattr(traits, name)), {}
        )
        for name in ("defaults", "defaults_for", "tuning", "added_later"):
            if any(name in vars(x) for x in own):
                declared[name] = getattr(kind, name)
        if own:
            names = {name for x in own for name in inspect.get_annotations(x)}
            values = kind.model_construct().model_dump(mode="json", include=names)
            declared["fields"] = declared["fields"] | values
        return declared

    def _table(self, config: Config) -> Table:
        """The settings of `config` that this release had, in the order that it wrote them."""
        today, section = config.as_table(), section_of(config.agent)
        own = self._declared(config.agent)["fields"]
        if ":" in config.agent:  # The order is that of the user's class.
            base = _built_in_base(type(config.agent_settings))
            own = [key for key in today[section] if key in own or key not in base.model_fields]
        table = {}
        for key, usual in self.shared.items():
            if key == _AGENT_SECTION:
                table[section] = {name: today[section][name] for name in own}
            elif isinstance(usual, dict) and usual:
                table[key] = {name: today[key][name] for name in usual}
            else:
                table[key] = today[key]
        return table


@functools.cache
def releases() -> list[Release]:
    """The newest first."""
    stored = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return [Release(**release) for release in stored.values()]


def _built_in_base(kind: type[AgentSettings]) -> type[AgentSettings]:
    return next(x for x in kind.__mro__ if x.__module__.startswith("rlapp."))


def _merged(layers: list[Layer], section: str) -> Table:
    return functools.reduce(merge, (x.settings for x in layers if x.section in (None, section)), {})
