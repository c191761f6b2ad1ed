"""Names for settings and for the folders of studies."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlapp.runs.storage.files import safe_name


def describe(settings: Mapping[str, Any]) -> list[str]:
    """Each setting as `--set` takes it."""
    return [f"{key}={show_value(value)}" for key, value in settings.items()]


def show_value(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def default_folder(kind: str, env: str, identity: str) -> Path:
    """The same settings find the same folder again, and any others get their own."""
    return Path("runs", f"{kind}-{safe_name(env)}-{digest(identity)}")


def default_folders(kind: str) -> list[Path]:
    """Those that exist."""
    return sorted(path for path in Path("runs").glob(f"{kind}-*") if path.is_dir())
