"""Reads each source of settings as a layer, and merges layers into a checked `Config`."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlapp.configs.agent_lookup import (
    DEFAULT_AGENT,
    FILE_KEYS,
    agent_name,
    agent_sections,
    config_class,
)
from rlapp.configs.keys import Table, conform, flatten, merge
from rlapp.configs.schema import Config, section_of
from rlapp.configs.suggestions import explain_unknown
from rlapp.configs.validation import report, validate
from rlapp.errors import UsageError


@dataclass(frozen=True)
class Layer:
    source: str  # Starts each message about these settings.
    settings: Table
    unknown: list[str]
    section: str | None  # An overlay applies only to the agent with this section.

    def without(self, key: str) -> "Layer":
        return replace(self, settings={k: v for k, v in self.settings.items() if k != key})


def named_agent(source: str, settings: Mapping[str, Any]) -> str | None:
    """The agent that a source names. It is read first, as it decides which keys there are."""
    try:
        given = (value for key, value in settings.items() if _head(key) == "agent")
        return next((agent_name(value) for value in given if value is not None), None)
    except UsageError as error:
        raise UsageError(f"{source}{error}") from None


class LayerReader:
    """Knows the shared settings, the built-in agents' and those of the run's `agent`.

    The sections of users' agents among `others` are passed over.
    """

    def __init__(
        self, agent: str | None, others: Iterable[str | None] = (), import_agent: bool = True
    ) -> None:
        self._schema = config_class(agent or DEFAULT_AGENT, import_agent)
        self.sections = agent_sections(self._schema)
        self._passed_over = {section_of(other) for other in others if other} - set(self.sections)

    def layer(self, source: str, settings: Mapping[str, Any], section: str | None = None) -> Layer:
        skipped = {"agent", *self._passed_over}
        kept = {key: value for key, value in settings.items() if _head(key) not in skipped}
        try:
            return Layer(source, *conform(kept, self._schema), section)
        except UsageError as error:
            raise UsageError(f"{source}{error}") from None

    def layers(self, source: str, document: Mapping[str, Any]) -> list[Layer]:
        """A file's settings for all agents, then its `[for.AGENT]` overlays."""
        overlays, known = document.get("for", {}), [*self.sections, *self._passed_over]
        if not isinstance(overlays, dict) or not all(
            name.lower() in known and isinstance(table, dict) for name, table in overlays.items()
        ):
            tables = ", ".join(f"[for.{section}]" for section in known)
            raise UsageError(
                f"{source}`for` holds only the tables {tables}, and that of an agent of your own "
                "which the file or --agent names. Rename or move the rest."
            )
        shared = {key: value for key, value in document.items() if key not in FILE_KEYS}
        return [
            self.layer(source, shared),
            *(
                self.layer(source, table, name.lower())
                for name, table in overlays.items()
                if name.lower() in self.sections
            ),
        ]

    def refuse_unknown(self, layers: Sequence[Layer], agent: str) -> None:
        report(
            [
                layer.source
                + explain_unknown(key, self._schema, layer.section or section_of(agent))
                for layer in layers
                for key in layer.unknown[:20]
            ]
        )

    def merge(self, layers: Sequence[Layer], agent: str) -> Config:
        applied = [layer for layer in layers if layer.section in (None, section_of(agent))]

        def source_of(key: str) -> str:
            setters = [layer for layer in applied if key in flatten(layer.settings)]
            return setters[-1].source if setters else ""

        settings: Table = functools.reduce(merge, [layer.settings for layer in applied], {})
        return validate(settings | {"agent": agent}, self._schema, source_of)


def _head(key: Any) -> str:
    """The table that a dotted key is in, or the key itself. `agent.x` is in none."""
    head, _, rest = str(key).partition(".")
    head = head.strip().lower()
    return "" if head == "agent" and rest else head
