"""Resolves a target and its flags into a `Config`, and writes one back as TOML.

Later wins: the schema's defaults, the agent's defaults, the preset, the file, the flags.
"""

import difflib
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from rlapp.agents import BUILT_IN
from rlapp.configs import catalog
from rlapp.configs.agent_lookup import (
    DEFAULT_AGENT,
    UncheckedSettings,
    built_in_agents,
    settings_class,
)
from rlapp.configs.agent_settings import AgentSettings, OfflineSettings, Traits
from rlapp.configs.documents import MAX_BYTES, TOO_LARGE, looks_like_file, read_document
from rlapp.configs.keys import NONE, Table, flatten
from rlapp.configs.layers import Layer, LayerReader, named_agent
from rlapp.configs.normalizing import with_own_normalizers
from rlapp.configs.schema import NO_ENV, Config, section_of
from rlapp.configs.validation import check_together
from rlapp.errors import UsageError
from rlapp.system import paths

logger = logging.getLogger(__name__)

_EPISODES_FOR_LIMITS = 100


def resolve(
    target: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    default_agent: Callable[[Config], str] | None = None,
    traits: Callable[[Config], Traits | None] | None = None,
    other_agents: Sequence[str] = (),
) -> Config:
    """The config of a run on `target`: a preset, a Gymnasium id or a TOML file.

    `overrides` holds dotted keys or nested dicts. If nothing names an agent, `default_agent`
    chooses a built-in one, given the config that the first would get. `traits` looks at the
    environment, if the agent's defaults depend on it. The file may hold sections for
    `other_agents` too.
    """
    overrides, path = overrides or {}, target_file(target)
    source = f"{path}: " if path else ""
    document = read_document(path) if path else {"env": _checked_name(str(target).strip())}
    if "dataset" in document:
        document = {"env": NO_ENV, **document}
    written_for = named_agent(source, document)
    agent = named_agent("", overrides) or written_for
    reader = LayerReader(agent, [written_for, *other_agents])
    flags = reader.layer("", overrides)
    own = [*reader.layers(source, document), flags]
    preset, remark = _choose_preset(None if path else str(target).strip(), document, own)

    layers = []
    if preset:
        layers = _preset_layers(reader, preset, agent)
        layers = (
            [layer.without("stop") for layer in layers] if "steps" in flags.settings else layers
        )
        agent = agent or preset.document.get("agent")
    layers += own
    if named := catalog.preset_named(str(_last("env", own))) if preset else None:
        layers.append(reader.layer("", {"env": named.env}))

    if _last("dataset", layers) and not agent:
        agent = built_in_agents(lambda x: issubclass(x, OfflineSettings))[0]
    agent = agent or _choose_agent(reader, layers, own[0], default_agent)
    reader.refuse_unknown([_defaults(reader, agent), *layers], agent)
    layers = _with_defaults(reader, layers, own[0], agent)
    fitted = settings_class(agent).defaults_for
    is_fitted = fitted.__code__ is not AgentSettings.defaults_for.__code__
    if traits and is_fitted and (found := traits(reader.merge(layers, agent))):
        layers.insert(1, reader.layer(f"The defaults of {agent}: ", fitted(found)))
    fitting: dict[str, Any] = {}
    if issubclass(own_class := settings_class(agent), OfflineSettings):
        usual = {**OfflineSettings.defaults, **own_class.defaults}  # A preset's are for collecting.
        fitting |= {key: usual[key] for key in ("steps", "num_envs")}
    if _last("constraints", layers):  # So that luck decides less whether they are kept.
        fitting["eval.episodes"] = _EPISODES_FOR_LIMITS
    if _last("env", layers) == NO_ENV:  # An estimate from the log takes as long as the run.
        fitting["eval.every"] = 0
    first_own = next(index for index, layer in enumerate(layers) if layer is own[0])
    layers.insert(first_own, reader.layer("", fitting))
    config = with_own_normalizers(_build(reader, layers, agent))

    if remark:
        logger.info(remark)
    if preset and agent not in preset.agents:
        logger.info(f"The {preset.name} preset has no tuned settings for {agent}.")
    if written_for not in (None, agent) and str(document.get("preset")).lower() == "false":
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
    if paths.is_file(Path(name, "config.toml")) and not _is_versioned(name):
        folder = paths.expanded(name)
        raise UsageError(
            f"{name} is a run folder. Go on with it by `rlapp train --resume "
            f"{paths.quoted(folder)}`, or start a new run by `rlapp train "
            f"{paths.quoted(folder / 'config.toml')}`."
        )
    is_file = paths.exists(name) and not paths.is_folder(name)  # A pipe too.
    if isinstance(target, Path) or looks_like_file(name) or (is_file and not _is_env_name(name)):
        return paths.expanded(name)
    return None


def config_from_dict(data: Mapping[str, Any], *, import_agent: bool = True) -> Config:
    """Validates a resolved config, such as a manifest's. No preset applies.

    Without `import_agent`, the section of a user's agent is taken unchecked, and the config
    serves only to be read.
    """
    if not isinstance(data, Mapping):
        raise UsageError(f"A config is a table of settings, not a {type(data).__name__}.")
    return _build_resolved("", data, {}, import_agent)


def read_config(path: str | Path, *, import_agent: bool = True) -> Config:
    """Reads a run's resolved config.toml, as `config_from_dict` does."""
    return _build_resolved(f"{path}: ", read_document(paths.expanded(path)), {}, import_agent)


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy with some settings changed, checked as any config is."""
    return _build_resolved("", config.as_table(), overrides, import_agent=True)


def differences(a: Config, b: Config) -> list[str]:
    """The dotted keys at which two configs differ. Different agents' settings are not compared."""
    left, right = flatten(a.as_table()), flatten(b.as_table())
    skipped = () if a.agent == b.agent else (f"{section_of(a.agent)}.", f"{section_of(b.agent)}.")
    absent = object()
    keys = (key for key in left | right if not key.startswith(skipped))
    return [key for key in keys if left.get(key, absent) != right.get(key, absent)]


def to_toml(config: Config) -> str:
    """A file that gives this same config, whatever the presets say then."""
    return table_to_toml(config.as_table())


def table_to_toml(table: Table) -> str:
    return tomli_w.dumps({"preset": False, **_spell_none(table)})


def _spell_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spell_none(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_none(item) for item in value]
    return NONE if value is None else value


def _last(key: str, layers: Sequence[Layer]) -> Any:
    """The value that wins for a top-level key, before the agent is known."""
    values = [x.settings[key] for x in layers if x.section is None and key in x.settings]
    return values[-1] if values else None


def _is_versioned(name: str) -> bool:
    return re.search(r"-v\d+$", name) is not None


def _is_env_name(name: str) -> bool:
    return _is_versioned(name) or name.endswith(".py")


def _checked_name(name: str) -> str:
    """Refuses a bare word that is no preset. Whatever may be an id is left to the env layer."""
    if catalog.preset_named(name) or _is_env_name(name) or re.search("[:/<]", name):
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
    name: str | None, document: Table, own: Sequence[Layer]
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


def _preset_layers(reader: LayerReader, preset: catalog.Preset, agent: str | None) -> list[Layer]:
    """Its overlays are tuned for the built-in agents, and not for a user's of the same name."""
    document = preset.document if agent in (None, *BUILT_IN) else preset.document | {"for": {}}
    return reader.layers(f"Preset {preset.name}: ", document)


def _defaults(reader: LayerReader, agent: str) -> Layer:
    return reader.layer(f"The defaults of {agent}: ", settings_class(agent).defaults)


def _with_defaults(
    reader: LayerReader, layers: Sequence[Layer], first_own: Layer, agent: str
) -> list[Layer]:
    """`exclusive` sets `num_envs` over the defaults and the preset, and under the user's own."""
    layers = [_defaults(reader, agent), *layers]
    if reader.merge(layers, agent).exclusive:
        position = next(index for index, layer in enumerate(layers) if layer is first_own)
        layers.insert(position, reader.layer("", {"num_envs": 1}))
    return layers


def _choose_agent(
    reader: LayerReader,
    layers: Sequence[Layer],
    first_own: Layer,
    default_agent: Callable[[Config], str] | None,
) -> str:
    if default_agent is None or _last("env", layers) is None:
        return DEFAULT_AGENT
    try:
        whole = _with_defaults(reader, layers, first_own, DEFAULT_AGENT)
        return default_agent(reader.merge(whole, DEFAULT_AGENT))
    except UsageError:
        reader.refuse_unknown(layers, DEFAULT_AGENT)  # A misspelt `env_kwargs` may be the cause.
        raise


def _build(reader: LayerReader, layers: Sequence[Layer], agent: str) -> Config:
    reader.refuse_unknown(layers, agent)
    config = reader.merge(layers, agent)
    if not isinstance(config.agent_settings, UncheckedSettings):
        check_together(config)
    if len(to_toml(config).encode()) > MAX_BYTES:  # The run could not read its own config back.
        raise UsageError(f"Written out, this config {TOO_LARGE}")
    return config


def _build_resolved(
    source: str, document: Mapping[str, Any], overrides: Mapping[str, Any], import_agent: bool
) -> Config:
    stored = named_agent(source, document)
    agent = named_agent("", overrides) or stored or DEFAULT_AGENT
    reader = LayerReader(agent, [stored], import_agent)
    flags = reader.layer("", overrides)
    config = _build(reader, [*reader.layers(source, document), flags], agent)
    _warn_of_other_agents(flags, agent)
    return config


def _warn_of_other_agents(flags: Layer, agent: str) -> None:
    for key in flatten(flags.settings):
        section = key.partition(".")[0]
        if section in BUILT_IN and section != section_of(agent):
            logger.warning(f"{key} has no effect, because this run's agent is {agent}.")
