"""What a study's command says of a config. All the rest are defaults, which a study keeps."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rlapp.configs.documents import read_document
from rlapp.configs.keys import Table, flatten
from rlapp.configs.loader import config_from_dict, differences, target_file
from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.runs.storage.named_code import named_code
from rlapp.runs.studies.names import describe

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    document: Table  # The target's file, or its name as `env`.
    overrides: Mapping[str, Any]  # With `agent` only if the command named one.
    other_agents: Sequence[str] = ()

    @classmethod
    def of(cls, target: str, overrides: Mapping[str, Any], agents: Sequence[str] = ()) -> Self:
        path = target_file(target)
        return cls(read_document(path) if path else {"env": target.strip()}, overrides, agents)

    @property
    def key(self) -> str:
        """The same for the same command, whatever the defaults are."""
        text = json.dumps([self.document, dict(self.overrides)], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def stored_config(table: Any, today: Config) -> Config | None:
    """The config that a study stored for the command that now gives `today`, if it can be used.

    The folder may be a stranger's, so the config may name no code that the command does not.
    """
    try:
        names = named_code(config_from_dict(table, import_agent=False))
        return config_from_dict(table) if set(names) <= set(named_code(today)) else None
    except UsageError:
        return None


def kept_defaults(stored: Config, today: Config) -> dict[str, Any]:
    """The values in which `stored` differs."""
    values = flatten(stored.as_table())
    return {key: values[key] for key in differences(stored, today) if key in values}


def announce(kept: Mapping[str, Any]) -> None:
    if kept:
        logger.info(f"It goes on with the defaults that it stored: {' '.join(describe(kept))}")
