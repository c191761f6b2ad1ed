"""Puts settings into the schema's own shape: nested, spelt as it spells them, and plain data."""

import math
import numbers
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rlapp.configs.documents import MAX_DEPTH, TOO_DEEP
from rlapp.errors import UsageError

Table = dict[str, Any]
NONE = "None"  # TOML has no null, so this string stands for it.


def schema_fields(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of the schema, with its field."""
    for name, field in section.model_fields.items():
        if _is_section(field.annotation):
            yield from schema_fields(field.annotation, f"{prefix}{name}.")
            continue
        yield prefix + name, field
        for item in filter(_is_section, typing.get_args(field.annotation)):
            named = typing.get_origin(field.annotation) is dict
            yield from schema_fields(item, f"{prefix}{name}{'.NAME' if named else ''}.")


def merge(base: Mapping[str, Any], later: Mapping[str, Any]) -> Table:
    """Tables merge key by key; any other value, a list too, is replaced."""
    merged = dict(base)
    for key, value in later.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def flatten(table: Mapping[str, Any], prefix: str = "") -> Table:
    """The same values under dotted keys."""
    flat: Table = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def plain(value: Any, key: str = "", depth: int = 0) -> Any:
    """A copy made only of what both TOML and JSON can store."""
    if depth > MAX_DEPTH:
        raise UsageError(f"{key[:60]} {TOO_DEEP}")
    if hasattr(value, "dtype") and getattr(value, "shape", None) == ():  # A NumPy scalar.
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and not any("\ud800" <= letter <= "\udfff" for letter in value):
        return None if value == NONE else str.__str__(value)
    if isinstance(value, numbers.Integral):
        if int(value).bit_length() > 64:
            raise UsageError(f"{key} does not fit in 64 bits. Give a smaller number.")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise UsageError(f"{key} is {value}. Give a finite number.")
        return value
    if isinstance(value, list | tuple):
        return [plain(item, key, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(k, str) and k.isprintable() for k in value):
        return {k: plain(v, f"{key}.{k}".lstrip("."), depth + 1) for k, v in value.items()}
    raise UsageError(
        f"{key or 'The config'} holds a {type(value).__name__} that a config cannot store. Use "
        "text, numbers, true or false, lists, and tables with text keys; from Python, an "
        "environment factory can pass anything else."
    )


def conform(settings: Mapping[str, Any], schema: type[BaseModel]) -> tuple[Table, list[str]]:
    """Returns the settings that the schema knows, nested, and the dotted keys that it does not."""
    unknown: list[str] = []
    return plain(_conform_section(plain(settings), schema, "", unknown)), unknown


def _conform_section(
    table: Table, section: type[BaseModel], prefix: str, unknown: list[str]
) -> Table:
    if section.model_config.get("extra") == "allow":
        return table
    names = {name.lower(): name for name in section.model_fields}
    known: Table = {}
    spellings: dict[str, str] = {}
    for key, value in table.items():
        if key.count(".") > MAX_DEPTH:
            raise UsageError(f"{key[:60]} {TOO_DEEP}")
        head, _, rest = key.partition(".")
        name = names.get(head.strip().lower(), "")
        field = section.model_fields.get(name)
        if field is None or (rest and not _is_table(field.annotation)):
            unknown += list(flatten({key: value}, prefix)) or [prefix + key]
            continue
        if spellings.setdefault(f"{name}.{rest}", key) != key:
            first = spellings[f"{name}.{rest}"]
            raise UsageError(f"{prefix}{name} is set twice, as {first} and {key}. Keep one.")
        if rest and _is_section(field.annotation):
            value = {rest: value}
        elif rest:
            for part in reversed(rest.split(".")):
                value = {part: value}
        value = _conform_value(value, field.annotation, prefix + name, unknown)
        known = merge(known, {name: value})
    return known


def _conform_value(value: Any, kind: Any, key: str, unknown: list[str]) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if _is_section(kind):
        if isinstance(value, str) and key == "wrappers":
            return {"name": value}
        if isinstance(value, dict):
            return _conform_section(value, kind, f"{key}.", unknown)
    elif origin is dict and isinstance(value, dict):
        return {k: _conform_value(v, arguments[1], f"{key}.{k}", unknown) for k, v in value.items()}
    elif origin in (tuple, list) and arguments:
        if isinstance(value, str):
            value = value.strip(" []()")
            is_comparison = any(sign in value for sign in "<>≤≥")
            value = value.split(",") if is_comparison else value.replace(",", " ").split()
        items = value if isinstance(value, list) else [value]
        return [_conform_value(item, arguments[0], key, unknown) for item in items]
    elif isinstance(value, str) and kind is not Any:
        optional = origin in (typing.Union, types.UnionType) and type(None) in arguments
        return None if optional and value.strip().lower() in {"none", "null"} else value.strip()
    return value


def _is_section(kind: Any) -> typing.TypeGuard[type[BaseModel]]:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _is_table(kind: Any) -> bool:
    return _is_section(kind) or typing.get_origin(kind) is dict
