"""Fits text to 80 columns, and breaks nothing that a user would copy."""

import logging
import os
import re
import textwrap
from collections.abc import Iterable

WIDTH = 80
_LABEL_WIDTH = 13  # Of the lines that introduce a run.
_COPIED = (r"`[^`]*`", r"--[\w-]+ [^\s`]+")  # A quoted command, and a flag with its value.
_GLUE = "\0"


def wrap(text: str, width: int = WIDTH, indent: int = 0, keep: Iterable[str] = ()) -> list[str]:
    """Lines after the first are indented. A word, a command and each of `keep` stay whole."""
    if len(text) <= width:
        return [text]
    whole = "|".join([*map(re.escape, keep), *_COPIED])
    lines = textwrap.wrap(
        re.sub(whole, lambda match: match[0].replace(" ", _GLUE), text),
        width,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines] or [""]


def fill(text: str, keep: Iterable[str] = ()) -> str:
    return "\n".join(wrap(text, keep=keep))


def beside(label: str, text: str, keep: Iterable[str] = ()) -> str:
    """`text` in a column to the right of `label`, which brings its own padding."""
    return label + ("\n" + " " * len(label)).join(wrap(text, WIDTH - len(label), keep=keep))


def format_message(record: logging.LogRecord) -> str:
    """A message of the library's. A warning stays whole, for grep and for a study to pass on."""
    text = record.getMessage()
    if record.levelno >= logging.WARNING:
        return f"Warning: {text}"
    if "\n" in text:
        return text
    paths = [str(value) for value in record.args or () if isinstance(value, os.PathLike)]
    label, rest = text[:_LABEL_WIDTH], text[_LABEL_WIDTH:]
    if label.endswith("  "):
        return beside(label, rest, paths)
    return "\n".join(wrap(text, indent=2, keep=paths))
