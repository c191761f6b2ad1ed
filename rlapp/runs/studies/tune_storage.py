"""The database that holds a tuning study's trials, and the code that they belong to."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.exceptions import OptunaError
from optuna.storages import BaseStorage
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from rlapp.errors import UsageError
from rlapp.runs.studies.code_versions import StudyCode
from rlapp.runs.studies.names import digest
from rlapp.system import paths
from rlapp.system.sources import Fingerprint

DATABASE = "study.db"
STORAGE_ERRORS = (SQLAlchemyError, OptunaError)
_CONNECT_ATTEMPTS = 3
_SOURCES = "sources"


class SharedCode(StudyCode):
    """Kept in the database too, for the trials of other folders and machines."""

    def __init__(self, storage: BaseStorage, study: optuna.Study) -> None:
        super().__init__({})
        self._storage, self._study = storage, study

    def add(self, found: Sequence[Fingerprint]) -> None:
        stored = stored_code(self._storage, self._study.study_name)
        super().add([stored, *found])
        if self.fingerprint != stored:
            self._study.set_user_attr(_SOURCES, self.fingerprint)


def stored_code(storage: BaseStorage, name: str) -> Fingerprint:
    """Empty for a release's study, and for one that does not exist."""
    try:
        found = storage.get_study_user_attrs(storage.get_study_id_from_name(name)).get(_SOURCES)
    except KeyError:
        return {}
    return found if isinstance(found, dict) else {}


def storage_digest(url: str | None) -> str:
    """Without the user and the password."""
    return digest(re.sub("//.*@", "//", url or ""))


def embedded_url(folder: Path) -> str:
    return URL.create("sqlite", database=str(folder.resolve() / DATABASE)).render_as_string()


def open_storage(url: str) -> BaseStorage:
    attempt = 1
    while True:
        # A busy SQLite file is waited for, and a dropped connection to a server is made again.
        options: dict[str, object] = {"pool_pre_ping": True}
        options |= {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else {}
        try:
            return optuna.storages.RDBStorage(_expanded(url), engine_kwargs=options)
        except (ArgumentError, ValueError):
            raise UsageError(
                "--storage is not a database URL. Give one such as sqlite:///study.db or "
                "postgresql://user@host/database."
            ) from None
        except ImportError as error:
            raise UsageError(
                f"--storage needs its database's driver: {error.__cause__ or error}. Install it."
            ) from None
        except (*STORAGE_ERRORS, RuntimeError, AssertionError) as error:
            # Two processes that find an empty database both try to lay it out, and one fails.
            if attempt == _CONNECT_ATTEMPTS:
                raise UsageError(
                    f"Cannot open the study's storage: {first_line(error)}. Check --storage."
                ) from None
            time.sleep(attempt)
            attempt += 1


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _expanded(url: str) -> str:
    parts = make_url(url)
    if parts.get_backend_name() == "sqlite" and (file := parts.database or "").startswith("~"):
        return parts.set(database=str(paths.expanded(file))).render_as_string()
    return url
