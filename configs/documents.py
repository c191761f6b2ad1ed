"""Reads TOML files and `KEY=VALUE` flags as people save and type them."""

import ast
import datetime
import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rlapp.errors import UsageError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten it."
TOO_LARGE = (
    f"is larger than {MAX_BYTES // 1024} KiB, which is the limit for a config. "
    "Keep data in a file of its own, and give its path."
)
PRINT_ONE = "`rlapp train cartpole --print-config` prints one to start from."

_STRINGS_AND_COMMENTS = re.compile(
    r'''"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|\'\'\'.*?(?:'{3,5}|\Z)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?'''
    r"|#[^\n]*",
    re.DOTALL,
)
_YAML_LINE = re.compile(r"(---|[\w.-]+:(\s.*)?)$")
_BARE_COUNT = re.compile(r"^([ \t]*[\w.]+[ \t]*=[ \t]*)(\d[\d_.]*[kKmM])(?=[ \t]*(#|$))", re.M)
_FOREIGN_SUFFIXES = {".yaml": "YAML", ".yml": "YAML", ".json": "JSON"}


def looks_like_file(name: str) -> bool:
    return Path(name).suffix.lower() in {".toml", *_FOREIGN_SUFFIXES}


def read_document(path: Path) -> dict[str, Any]:
    """The tables of a TOML file, whatever its encoding and line ends."""
    if kind := _FOREIGN_SUFFIXES.get(path.suffix.lower()):
        raise UsageError(f"{path} is {kind}, but configs are TOML. {PRINT_ONE}")
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UsageError(f"There is no config file {path}. Check the path.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give a .toml file.") from None
    if len(raw) > MAX_BYTES:
        raise UsageError(f"{path} {TOO_LARGE}")
    text = _decode(raw, path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        try:
            return _parse(text, str(path))
        except tomllib.TOMLDecodeError:
            return _parse(_repaired(text), str(path))
    except ValueError as error:
        raise UsageError(_explain_syntax(path, text, error)) from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `KEY=VALUE` flags into a dict of dotted keys. The last of a repeated key wins."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"Expected KEY=VALUE, such as ppo.epochs=4, but got {assignment!r}.")
        values[key.strip()] = parse_value(text)
    return values


def parse_value(text: str) -> Any:
    """A TOML value, or else a Python literal, or else the text itself."""
    text = text.strip()
    if len(text) > MAX_BYTES:
        raise UsageError(f"A flag's value {TOO_LARGE}")
    if text.count(".") > 1 and not text.startswith(("[", "{", "(", '"', "'")):
        return text  # A path, perhaps, whose dots are no nesting.
    try:
        table = _parse(f"value = {text}", "A flag's value")
    except ValueError:
        return _python_literal(text)
    value = table["value"]
    # TOML would cut `a#b` at the comment, and make a date of what no setting takes as one.
    cut_short = len(table) > 1 or ("#" in text and not isinstance(value, str | list | dict))
    return text if cut_short or isinstance(value, datetime.date | datetime.time) else value


def _python_literal(text: str) -> Any:
    if text in {"True", "False", "None"} or re.match(r"[(\[{]|[+-]?(\.\d|\d+\.$)", text):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            pass
    return text


def _parse(text: str, source: str) -> dict[str, Any]:
    # The parser's time is quadratic in the length of a dotted key, so look before parsing.
    structure = _STRINGS_AND_COMMENTS.sub("", text)
    if any(piece.count(".") > MAX_DEPTH for piece in re.split(r"[=,\n]", structure)):
        raise UsageError(f"{source} {TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{source} {TOO_DEEP}") from None


def _repaired(text: str) -> str:
    """Mends what is not TOML but has one meaning: `steps = 100k`, and the marks of pasting."""
    text = re.sub(r"\A\s*```\w*$|^```\s*\Z", "", text, flags=re.MULTILINE)
    # Only outside strings, where a no-break space cannot be meant.
    spaces = re.compile(f"({_STRINGS_AND_COMMENTS.pattern})|\xa0", re.DOTALL)
    return _BARE_COUNT.sub(r'\1"\2"', spaces.sub(lambda match: match[1] or " ", text))


def _decode(raw: bytes, path: Path) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{path}, line {line}, is not UTF-8 or UTF-16 text. Save the file as UTF-8."
        ) from None


def _explain_syntax(path: Path, text: str, error: ValueError) -> str:
    lines = [line.strip() for line in text.split("\n")]
    first = next((line for line in lines if line and not line.startswith("#")), "")
    if first.startswith("{") or _YAML_LINE.match(first):
        kind = "JSON" if first.startswith("{") else "YAML"
        return f"{path} looks like {kind}, but configs are TOML. {PRINT_ONE}"
    place = re.search(r"at line (\d+)", str(error))
    line = lines[int(place[1]) - 1] if place else next(filter(None, reversed(lines)), "")
    return f"{path} is not valid TOML: {error}.\n  {line[:80]!r}: {_syntax_mend(line, error)}"


def _syntax_mend(line: str, error: ValueError) -> str:
    if re.search("overwrite|twice", str(error)):
        return "give each key and each table once."
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "use straight quotes."
    if "\\" in line:
        return "put a path with backslashes in 'single quotes'."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "write true and false in lower case."
    if re.search(r"=\s*-?\.?\d", line):
        return "write numbers as 0.5, 3e-4 or 100_000, and lists as [64, 64]."
    return 'write each setting as key = value, with text in "quotes" and lists in [brackets].'
