"""Names for settings and for the folders of studies."""

import functools
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlapp.configs.loader import table_to_toml
from rlapp.configs.schema import Config, section_of
from rlapp.runs.storage.files import safe_name

# Each counts only where it is not at its default.
_ADDED_SINCE_FORMAT_1 = (
    *("all_reduce", "tf32", "exclusive", "reward_weights", "network.image_layout"),
    *("eval.env", "eval.env_kwargs", "eval.minimize", "eval.opponents", "recovery.env_restarts"),
    *("demonstrations", "cloning", "overlap", "reset_options", "eval.reset_options"),
)


def describe(settings: Mapping[str, Any]) -> list[str]:
    """Each setting as `--set` takes it."""
    return [f"{key}={show_value(value)}" for key, value in settings.items()]


def show_value(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def identity_of(config: Config) -> str:
    """Text that names a study. It stays as earlier releases wrote it, so their studies go on."""
    table = config.as_table()
    own = (f"{section_of(config.agent)}.{name}" for name in config.agent_settings.added_later)
    for key in (*_ADDED_SINCE_FORMAT_1, *own):
        *sections, name = key.split(".")
        owner, values = functools.reduce(getattr, sections, config), table
        for section in sections:
            values = values[section]
        if getattr(owner, name) == type(owner).model_fields[name].get_default(
            call_default_factory=True
        ):
            del values[name]
    return table_to_toml(table)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def default_folder(kind: str, env: str, identity: str) -> Path:
    """The same command finds the same folder again, and any other gets its own."""
    return Path("runs", f"{kind}-{safe_name(env)}-{digest(identity)}")
