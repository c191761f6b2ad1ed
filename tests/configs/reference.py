"""Writes the table of settings in docs/configuration.md: `python -m tests.configs.reference`."""

import itertools
import json
import typing
from pathlib import Path

from rlapp.agents import BUILT_IN
from rlapp.configs.agent_lookup import config_class
from rlapp.configs.keys import flatten, schema_fields
from rlapp.configs.loader import resolve

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
MARKER = "<!-- The rest is written by `python -m tests.configs.reference`. -->\n"


def choices(kind):
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return [choice for argument in typing.get_args(kind) for choice in choices(argument)]


def show(value):
    return "unset" if value is None else f"`{json.dumps(value)}`"


def default_cell(key, field, resolved):
    section = key.partition(".")[0]
    if key == "agent":
        return "the first that fits"
    if field.is_required():
        return "required"
    if key not in resolved["ppo"]:
        return show(field.get_default(call_default_factory=True))
    first, *others = [section] if section in BUILT_IN else BUILT_IN
    usual = resolved[first][key]
    unusual = [f"{a}: {show(resolved[a][key])}" for a in others if resolved[a][key] != usual]
    return "; ".join([show(usual), *unusual])


def section_of(item):
    section, dot, _ = item[0].partition(".")
    return f"`[{section}]`" if dot and section != "wrappers" else "Top level"


def updated_page():
    resolved = {
        agent: flatten(resolve("Any-v0", overrides={"agent": agent}).model_dump())
        for agent in BUILT_IN
    }
    lines = []
    for section, fields in itertools.groupby(schema_fields(config_class("ppo")), section_of):
        lines += ["", f"### {section}", "", "| Key | Default | Meaning |", "| --- | --- | --- |"]
        for key, field in fields:
            meaning = " ".join(field.description.split()).replace("|", r"\|")
            if len(options := choices(field.annotation)) > 1:
                meaning += f" One of {', '.join(f'`{option}`' for option in options)}."
            lines.append(f"| `{key}` | {default_cell(key, field, resolved)} | {meaning} |")
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(updated_page(), "utf-8")
