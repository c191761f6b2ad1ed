"""Tests of a name that may or may not be a path.

Unlike those of `Path`, they answer False for a name that is empty, or too long to be a path.
"""

# ruff: noqa: PTH111, PTH110, PTH112, PTH113

import os
import shlex
from pathlib import Path


def expanded(name: str | Path) -> Path:
    """With `~` as the home folder. That of an unknown user stays as it is."""
    return Path(os.path.expanduser(name))


def exists(name: str | Path) -> bool:
    return os.path.exists(os.path.expanduser(name))


def is_folder(name: str | Path) -> bool:
    return os.path.isdir(os.path.expanduser(name))


def is_file(name: str | Path) -> bool:
    return os.path.isfile(os.path.expanduser(name))


def quoted(name: str | Path) -> str:
    """As one argument of a command that can be pasted."""
    text = str(name)
    return shlex.quote(f"./{text}" if text.startswith(("-", "~")) else text)
