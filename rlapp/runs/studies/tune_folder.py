"""Finds the study that a `tune` command goes on with: its folder, its trials and its defaults."""

import functools
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage

from rlapp.configs.loader import to_toml
from rlapp.configs.schema import METRICS, Config
from rlapp.errors import UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.files import numbered_names
from rlapp.runs.studies import code_versions, tune_storage
from rlapp.runs.studies.environments import as_released
from rlapp.runs.studies.jobs import code_of, make_study_folder, objective, trained_runs
from rlapp.runs.studies.names import default_folder, default_folders, digest
from rlapp.runs.studies.own_files import file_lock, noted, read_notes, update_notes
from rlapp.runs.studies.request import Request, announce, kept_defaults, stored_config
from rlapp.runs.studies.search_space import SearchSpace, default_space, space_table, stored_space
from rlapp.runs.studies.tune_storage import DATABASE, SharedCode
from rlapp.system.sources import Fingerprint

logger = logging.getLogger(__name__)

TRIALS_LOCK = ".trials.lock"
_MARKER = ".study"  # The name of the folder's study, and a digest of its storage.


@dataclass(frozen=True)
class Search:
    """Processes share a study exactly when they search the same space from the same config."""

    config: Config
    space: SearchSpace
    name: str
    by_return: bool = False  # Whether a release scored its trials by the return, not `eval.metric`.

    @property
    def study_name(self) -> str:
        return f"{self.name}-{self.config.eval.metric}" if self.by_return else self.name


@dataclass(frozen=True)
class OpenStudy:
    search: Search
    folder: Path
    storage: BaseStorage
    study: optuna.Study
    code: SharedCode


def open_study(
    config: Config,
    space: SearchSpace,
    request: Request | None,
    url: str | None,
    folder: Path | None,
) -> OpenStudy:
    """Unless the user chose a folder that holds them, results of other code are left alone."""
    if folder:
        make_study_folder(folder)
    finder = _Finder(Search(config, space, _name(config, to_toml(config), space)), request, url)
    search, folder = finder.find(folder)
    announce(kept_defaults(search.config, config))
    make_study_folder(folder)
    with file_lock(folder / TRIALS_LOCK):
        finder.claim(folder, search)
        storage = finder.storage(folder)
        study = optuna.create_study(
            storage=storage,
            study_name=search.study_name,
            direction="minimize" if objective(search.config).minimize else "maximize",
            load_if_exists=True,
        )
        if search.by_return:
            _queue_again(optuna.load_study(study_name=search.name, storage=storage), study)
        code = SharedCode(storage, study)
        code.add([*_code_in(folder), code_versions.current()])
    return OpenStudy(search, folder, storage, study, code)


class _Finder:
    def __init__(self, today: Search, request: Request | None, url: str | None) -> None:
        self._today = today
        self._request = request
        self._shared = tune_storage.open_storage(url) if url else None
        self._storage_digest = tune_storage.storage_digest(url)
        self._embedded = functools.cache(tune_storage.open_storage)

    def find(self, folder: Path | None) -> tuple[Search, Path]:
        if folder and _marker_in(folder) is not None:
            return self._held_by(folder), folder
        passed: list[str] = []
        for search, default in self._places(scans=folder is None):
            if not (names := self._changed(search, place := folder or default)):
                break
            passed = [", ".join(names), search.study_name]
        if passed and _marker_in(place) is None:
            logger.info("After the change in %s, this is not the study %s.", *passed)
        return search, place

    def claim(self, folder: Path, search: Search) -> None:
        """Notes the command and its defaults. The caller holds the folder's lock."""
        marker = _marker_in(folder)
        if marker not in (None, self._marker(search)):
            raise _other_study(folder)
        if marker is None:
            if not self._shared and os.path.lexists(folder / DATABASE):
                raise UsageError(
                    f"{folder} has a {DATABASE} that is not this study's. Move it away, or choose "
                    "another --run-dir."
                )
            with files.writing_in(folder):
                files.replace_file(folder / _MARKER, self._marker(search).encode())
        if self._request:
            entry = {
                "config": search.config.as_table(),
                "space": space_table(search.space),
                "name": search.name,
                "by_return": search.by_return,
            }
            update_notes(folder, searches=noted(folder, "searches") | {self._request.key: entry})

    def storage(self, folder: Path) -> BaseStorage:
        return self._shared or self._embedded(tune_storage.embedded_url(folder))

    def _held_by(self, folder: Path) -> Search:
        marker = _marker_in(folder) or ""
        name = marker.rpartition(" ")[0]
        # A study of the same settings after an edit has a number at the end of its name.
        is_today = self._today.name in (name, name.rpartition("-")[0])
        search = self._noted(folder) or (replace(self._today, name=name) if is_today else None)
        search = search or next((x for x in self._released if x.name == name), None)
        search = search if search and self._marker(search) == marker else None
        if names := self._changed(search, folder):
            raise code_versions.outdated_error(folder, names)
        if search is None:
            raise _other_study(folder)
        return search

    def _places(self, scans: bool) -> Iterator[tuple[Search, Path]]:
        """Where this command has run, then where a release would have run it, then new places."""
        existing = default_folders("tune") if scans else []
        for folder in existing:
            if (search := self._noted(folder)) and self._marker(search) == _marker_in(folder):
                yield search, folder
        shared = optuna.get_all_study_names(self._shared) if self._shared else []
        may_be_old = any(name.startswith(f"{self._today.config.env}-") for name in shared)
        if may_be_old or any(not read_notes(folder) for folder in existing):
            for search in self._released:
                folder = self._default_folder(search)
                if search.name in shared if self._shared else folder in existing:
                    yield search, folder
        for name in numbered_names(self._today.name):
            search = replace(self._today, name=name)
            yield search, self._default_folder(search)

    def _noted(self, folder: Path) -> Search | None:
        entry: Any = self._request and noted(folder, "searches").get(self._request.key)
        if not isinstance(entry, dict):
            return None
        config = stored_config(entry.get("config"), self._today.config)
        space = stored_space(entry.get("space"), self._today.space)
        if not (config and space):
            return None
        return Search(config, space, str(entry.get("name")), entry.get("by_return") is True)

    @functools.cached_property
    def _released(self) -> list[Search]:
        if not (request := self._request):
            return []
        searches = []
        for release, (config,) in as_released([(request, self._today.config)]):
            space = self._today.space
            if "tune" not in request.document:
                space = default_space(config, release.tuning(config.agent))
            by_return = config.eval.metric in METRICS and config.eval.metric != "mean_return"
            name = _name(config, release.identity(config), space)
            searches.append(Search(config, space, name, by_return))
        return searches

    def _changed(self, search: Search | None, folder: Path) -> list[str]:
        is_study = _marker_in(folder) is not None
        found = _code_in(folder) if is_study else []
        if search and (self._shared or (is_study and (folder / DATABASE).exists())):
            found.append(tune_storage.stored_code(self.storage(folder), search.study_name))
        return code_versions.changed(found)

    def _marker(self, search: Search) -> str:
        return f"{search.name} {self._storage_digest}\n"

    def _default_folder(self, search: Search) -> Path:
        return default_folder("tune", search.config.env, self._marker(search))


def _name(config: Config, identity: str, space: SearchSpace) -> str:
    return f"{config.env}-{config.agent}-{digest(identity + repr(space))}"


def _queue_again(earlier: optuna.Study, study: optuna.Study) -> None:
    """Each trial gets its number again, and so its seed and its run, which is scored anew."""
    for trial in earlier.trials[len(study.trials) :]:
        study.enqueue_trial(trial.params)


def _code_in(folder: Path) -> list[Fingerprint]:
    return code_of([*trained_runs(folder, "trials/*"), *trained_runs(folder, "finalists/*/*")])


def _marker_in(folder: Path) -> str | None:
    if not os.path.lexists(folder / _MARKER):
        return None
    with files.as_usage_error(f"Cannot read {folder / _MARKER}"):
        return (folder / _MARKER).read_text("utf-8", errors="replace")


def _other_study(folder: Path) -> UsageError:
    return UsageError(
        f"{folder} holds a study with other settings, search space or storage. "
        "Give the same ones to go on, or choose another --run-dir."
    )
