"""Finds the folder in which a sweep goes on, and the defaults that it has there."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlapp.agents import BUILT_IN
from rlapp.configs.loader import to_toml, with_overrides
from rlapp.errors import UsageError
from rlapp.runs.storage.files import numbered_names
from rlapp.runs.studies import code_versions
from rlapp.runs.studies.environments import as_released
from rlapp.runs.studies.jobs import Job, code_of, trained_runs
from rlapp.runs.studies.names import default_folder, default_folders, digest
from rlapp.runs.studies.own_files import noted, read_notes, update_notes
from rlapp.runs.studies.pool import on_one_core
from rlapp.runs.studies.releases import Release
from rlapp.runs.studies.request import announce, kept_defaults, stored_config
from rlapp.runs.studies.variants import Variant
from rlapp.system.sources import Fingerprint

logger = logging.getLogger(__name__)

Variants = Sequence[Variant]


def choose_folder(today: Variants, folder: Path | None) -> tuple[Path, Variants]:
    """Unless the user chose the folder, results of other code are left where they are."""
    passed: list[str] = []
    for place, variants in [(folder, _kept(folder, today))] if folder else _default_places(today):
        if not (names := code_versions.changed(_code_in(place, variants))):
            break
        if folder:
            raise code_versions.outdated_error(folder, names)
        passed = [", ".join(names), str(place)]
    if passed and not place.exists():
        logger.info("After the change in %s, this is a new sweep. The last is in %s", *passed)
    pairs = zip(variants, today, strict=True)
    announce({k: x for old, new in pairs for k, x in kept_defaults(old.config, new.config).items()})
    return place, variants


def take_folder(folder: Path, variants: Variants) -> code_versions.StudyCode:
    """Notes the command and its configs. The caller holds the folder's lock."""
    configs = {variant.request.key: variant.config.as_table() for variant in variants}
    update_notes(
        folder,
        is_from_release=_is_from_release(folder),
        commands=noted(folder, "commands") | {_command(variants): True},
        configs=noted(folder, "configs") | configs,
    )
    found = [*_code_in(folder, variants), code_versions.current()]
    return code_versions.StudyCode(code_versions.merged(found))


def _default_places(today: Variants) -> Iterator[tuple[Path, Variants]]:
    """Where this command has run, then where a release would have run it, then new places."""
    existing = default_folders("sweep")
    for folder in existing:
        if _command(today) in noted(folder, "commands"):
            yield folder, _kept(folder, today)
    for release, variants in _released(today) if any(map(_is_from_release, existing)) else ():
        identity = "".join(sorted(release.identity(variant.config) for variant in variants))
        if (folder := default_folder("sweep", variants[0].config.env, identity)) in existing:
            yield folder, variants
    identity = "".join(sorted(to_toml(variant.config) for variant in today))
    for name in numbered_names(str(default_folder("sweep", today[0].config.env, identity))):
        yield Path(name), today


def _kept(folder: Path, today: Variants) -> Variants:
    """With the defaults that `folder` stored. New variants get those of their peers."""
    configs, kept = noted(folder, "configs"), {}
    drifts: dict[tuple[str, str], dict[str, Any]] = {}
    for variant in today:
        config = stored_config(configs.get(variant.request.key), variant.config)
        # Until an agent of the user's own has trained, its defaults are still theirs to edit.
        if config and (config.agent in BUILT_IN or _runs(folder, variant.with_config(config))):
            kept[variant.request.key] = variant.with_config(config)
            drifts.setdefault(_kind(variant), kept_defaults(config, variant.config))
    variants = [kept.get(x.request.key) or _drifted(x, drifts.get(_kind(x), {})) for x in today]
    if _fit(folder, variants) or not _is_from_release(folder):
        return variants
    return next((found for _, found in _released(today) if _fit(folder, found)), variants)


def _drifted(variant: Variant, defaults: dict[str, Any]) -> Variant:
    if left := {key: x for key, x in defaults.items() if key not in variant.settings}:
        with suppress(UsageError):
            return variant.with_config(with_overrides(variant.config, left))
    return variant


def _released(today: Variants) -> Iterator[tuple[Release, Variants]]:
    for release, configs in as_released([(x.request, x.config) for x in today]):
        pairs = zip(today, map(on_one_core, configs), strict=True)
        yield release, [variant.with_config(config) for variant, config in pairs]


def _fit(folder: Path, variants: Variants) -> bool:
    runs = ((variant.config, run) for variant in variants for run in _runs(folder, variant)[:1])
    return all(set(Job(*each).other_settings()) <= {"seed"} for each in runs)


def _is_from_release(folder: Path) -> bool:
    is_noted = read_notes(folder).get("is_from_release")
    return any(folder.glob("*/seed-*/config.toml")) if is_noted is None else bool(is_noted)


def _code_in(folder: Path, variants: Variants) -> list[Fingerprint]:
    return code_of(run for variant in variants for run in _runs(folder, variant))


def _runs(folder: Path, variant: Variant) -> list[Path]:
    return trained_runs(folder / variant.folder_name, "seed-*")


def _command(variants: Variants) -> str:
    return digest("".join(sorted(variant.request.key for variant in variants)))


def _kind(variant: Variant) -> tuple[str, str]:
    return variant.config.env, variant.config.agent
