"""Resolves a target and its flags into a `Config`, and writes one back as TOML.

Later wins: the schema's defaults, the agent's defaults, the preset, the file, the flags.
"""

import difflib
import functools
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from rlapp.configs import catalog
from rlapp.configs.documents import (
    MAX_BYTES,
    TOO_LARGE,
    looks_like_file,
    read_document,
)
from rlapp.configs.keys import AGENTS, NONE, Table, conform, flatten, merge
from rlapp.configs.schema import Config
from rlapp.configs.suggestions import explain_unknown
from rlapp.configs.validation import check_together, report, validate
from rlapp.errors import UsageError

logger = logging.getLogger(__name__)

# What a file may hold beside its settings.
_FILE_KEYS = ("about", "for", "preset", "tune")


@dataclass(frozen=True)
class _Layer:
    source: str  # Starts each message about these settings.
    settings: Table
    unknown: list[str]
    agent: str | None  # An overlay applies to this agent alone.


def resolve(
    target: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    default_agent: Callable[[Config], str] | None = None,
) -> Config:
    """The config of a run on `target`: a preset, a Gymnasium id or a TOML file.

    `overrides` holds dotted keys or nested dicts. If nothing names an agent, `default_agent`
    chooses one from the config that PPO would get.
    """
    flags = _layer("", overrides or {})
    path = target_file(target)
    document = read_document(path) if path else {"env": _checked_name(str(target).strip())}
    own = [*_layers(f"{path}: " if path else "", document), flags]
    preset, remark = _choose_preset(None if path else str(target).strip(), document, own)

    layers = _layers("The defaults: ", catalog.defaults())
    if preset:
        tuned = _layers(f"Preset {preset.name}: ", preset.document)
        layers += (
            [_without("stop", layer) for layer in tuned] if "steps" in flags.settings else tuned
        )
    layers += own
    if named := catalog.preset_named(str(_last("env", own))) if preset else None:
        layers.append(_layer("", {"env": named.env}))

    agent = _choose_agent(layers, default_agent)
    config = _build([*layers, _layer("", {"agent": agent})], agent)

    if remark:
        logger.info(remark)
    if preset and agent not in preset.agents:
        logger.info(f"The {preset.name} preset has no tuned settings for {agent}.")
    written_for = str(document.get("agent", agent)).lower()
    if written_for != agent and str(document.get("preset")).lower() == "false":
        logger.warning(
            f"{path} was written out for {written_for}, so its networks, optimizer and other "
            f"shared settings replace the defaults of {agent}."
        )
    _warn_of_other_agents(flags, agent)
    return config


def target_file(target: str | Path) -> Path | None:
    """The config file that `target` names, if it names one."""
    name = str(target)
    if isinstance(target, str) and catalog.preset_named(name.strip()):
        return None
    # Unlike Path's, these tests answer False for a name that is too long to be a path.
    if os.path.isfile(Path(name, "config.toml")) and not _is_versioned(name):  # noqa: PTH113
        raise UsageError(
            f"{name} is a run folder. Go on with it by `rlapp train --resume {name}`, "
            f"or start a new run from {Path(name, 'config.toml')}."
        )
    is_file = os.path.exists(name) and not os.path.isdir(name)  # noqa: PTH110, PTH112
    if isinstance(target, Path) or looks_like_file(name) or (is_file and not _is_versioned(name)):
        return Path(os.path.expanduser(name))  # noqa: PTH111
    return None


def config_from_dict(data: Mapping[str, Any]) -> Config:
    """Validates a resolved config, such as a manifest's. No preset applies."""
    if not isinstance(data, Mapping):
        raise UsageError(f"A config is a table of settings, not a {type(data).__name__}.")
    return _build_resolved(_layers("", data))


def read_config(path: str | Path) -> Config:
    """Reads a run's resolved config.toml. No preset applies."""
    return _build_resolved(_layers(f"{path}: ", read_document(Path(path))))


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy with some settings changed, checked as any config is."""
    flags = _layer("", overrides)
    changed = _build_resolved([_layer("", config.model_dump()), flags])
    _warn_of_other_agents(flags, changed.agent)
    return changed


def differences(a: Config, b: Config) -> list[str]:
    """The dotted keys at which two configs differ."""
    left, right = flatten(a.model_dump()), flatten(b.model_dump())
    absent = object()
    return [key for key in left | right if left.get(key, absent) != right.get(key, absent)]


def to_toml(config: Config) -> str:
    """A file that gives this same config, whatever the presets say then."""
    settings = config.model_dump(exclude=set(AGENTS) - {config.agent})
    return tomli_w.dumps({"preset": False, **_spell_none(settings)})


def _spell_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spell_none(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_none(item) for item in value]
    return NONE if value is None else value


def _layer(source: str, settings: Mapping[str, Any], agent: str | None = None) -> _Layer:
    try:
        return _Layer(source, *conform(settings), agent)
    except UsageError as error:
        raise UsageError(f"{source}{error}") from None


def _layers(source: str, document: Mapping[str, Any]) -> list[_Layer]:
    """A file's settings for all agents, then its `[for.AGENT]` overlays."""
    overlays = document.get("for", {})
    if not isinstance(overlays, dict) or not all(
        name.lower() in AGENTS and isinstance(table, dict) for name, table in overlays.items()
    ):
        tables = ", ".join(f"[for.{agent}]" for agent in AGENTS)
        raise UsageError(f"{source}`for` holds only the tables {tables}. Rename or move the rest.")
    shared = {key: value for key, value in document.items() if key not in _FILE_KEYS}
    return [
        _layer(source, shared),
        *(_layer(source, table, name.lower()) for name, table in overlays.items()),
    ]


def _without(key: str, layer: _Layer) -> _Layer:
    return replace(layer, settings={k: v for k, v in layer.settings.items() if k != key})


def _last(key: str, layers: Sequence[_Layer]) -> Any:
    """The value that wins for a top-level key, before the agent is known."""
    values = [x.settings[key] for x in layers if x.agent is None and key in x.settings]
    return values[-1] if values else None


def _is_versioned(name: str) -> bool:
    return re.search(r"-v\d+$", name) is not None


def _checked_name(name: str) -> str:
    """Refuses a bare word that is no preset. Whatever may be an id is left to the env layer."""
    if catalog.preset_named(name) or _is_versioned(name) or re.search("[:/<]", name):
        return name
    from gymnasium import registry  # Slow to import, and seldom needed here.

    close = difflib.get_close_matches(name.lower(), catalog.presets(), n=1, cutoff=0.7)
    registered = any(spec.name == name for spec in registry.values())
    if registered or (name != name.lower() and not close):
        return name
    guess = f" Did you mean {close[0]}?" if close else ""
    raise UsageError(
        f"There is no preset {name[:80]!r}.{guess} `rlapp list` shows them all; "
        "a Gymnasium id (CartPole-v1) or a .toml file works too."
    )


def _choose_preset(
    name: str | None, document: Table, own: Sequence[_Layer]
) -> tuple[catalog.Preset | None, str | None]:
    """The preset to build on, and what to tell a user who did not name it."""
    wanted = document.get("preset", True)
    if str(wanted).lower() not in {"true", "false"}:
        raise UsageError(
            f"{own[0].source}preset should be true or false. To build on a preset, give its "
            'name as the environment: env = "cartpole".'
        )
    env = str(_last("env", own))
    if str(wanted).lower() == "false":
        return None, None
    if preset := catalog.preset_named(name or "") or catalog.preset_named(env):
        return preset, None
    preset = catalog.preset_for_env(env)
    return preset, f"Using the {preset.name} preset for {env}." if preset else None


def _choose_agent(layers: Sequence[_Layer], default_agent: Callable[[Config], str] | None) -> str:
    named = _last("agent", layers)
    if named is not None:
        source = [layer.source for layer in layers if "agent" in layer.settings][-1]
        return validate({"env": "any", "agent": named}, lambda key: source).agent
    fallback = Config.model_fields["agent"].default
    if default_agent is None or _last("env", layers) is None:
        return fallback
    try:
        return default_agent(_merged(layers, fallback))
    except UsageError:
        _refuse_unknown(layers, fallback)  # A misspelt `env_kwargs` may be the cause.
        raise


def _refuse_unknown(layers: Sequence[_Layer], agent: str) -> None:
    report(
        [
            layer.source + explain_unknown(key, layer.agent or agent)
            for layer in layers
            for key in layer.unknown[:20]
        ]
    )


def _merged(layers: Sequence[_Layer], agent: str) -> Config:
    applied = [layer for layer in layers if layer.agent in (None, agent)]

    def source_of(key: str) -> str:
        setters = [layer for layer in applied if key in flatten(layer.settings)]
        return setters[-1].source if setters else ""

    return validate(functools.reduce(merge, [x.settings for x in applied], {}), source_of)


def _build(layers: Sequence[_Layer], agent: str) -> Config:
    _refuse_unknown(layers, agent)
    config = _merged(layers, agent)
    check_together(config)
    if len(to_toml(config).encode()) > MAX_BYTES:  # The run could not read its own config back.
        raise UsageError(f"Written out, this config {TOO_LARGE}")
    return config


def _build_resolved(layers: Sequence[_Layer]) -> Config:
    return _build(layers, _choose_agent(layers, None))


def _warn_of_other_agents(flags: _Layer, agent: str) -> None:
    for key in flatten(flags.settings):
        section = key.partition(".")[0]
        if section in AGENTS and section != agent:
            logger.warning(f"{key} has no effect, because this run's agent is {agent}.")
