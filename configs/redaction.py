"""Keeps what opens a door out of settings that leave the run's folder."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "(hidden)"
_SECRET_KEY = re.compile(r"passw|secret|credential|(api|access|private).?key|token$", re.I)
_PASSWORD_IN_URL = re.compile(r"(?<=://)([^/:@\s]*):[^/@\s]+(?=@)")


def without_secrets(value: Any, key: str = "") -> Any:
    """Hides each text that is named like a password or a token, and passwords in addresses."""
    if isinstance(value, Mapping):
        return {name: without_secrets(each, str(name)) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(each, key) for each in value]
    if not isinstance(value, str):
        return value
    return HIDDEN if _SECRET_KEY.search(key) else _PASSWORD_IN_URL.sub(rf"\1:{HIDDEN}", value)
