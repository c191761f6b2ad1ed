"""File operations that leave the old state or the new one, whenever the process dies."""

import contextlib
import itertools
import logging
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from rlapp.errors import UsageError

TEMPORARY_PREFIX = ".tmp-rlapp-"

logger = logging.getLogger(__name__)


def temporary_beside(path: Path) -> Path:
    """An unused name in the same folder, so that renaming it to `path` is atomic."""
    return path.with_name(f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}")


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Makes renames durable. Windows and some network file systems cannot, and need not."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_file(path: Path, content: bytes, keep_copy: bool = False) -> None:
    """`keep_copy` is for a file that the user has edited."""
    temporary = temporary_beside(path)
    try:
        if keep_copy:
            _say_where(path, Path(shutil.copy2(path, _name_for_theirs(path))))
        temporary.write_bytes(content)
        sync_file(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def set_aside(path: Path) -> Path:
    """Moves the user's own file away from a name that rlapp needs, and says where it is now."""
    return _say_where(path, path.rename(_name_for_theirs(path)))


def numbered(stem: str, suffix: str = "") -> Iterator[Path]:
    """Those of `stem`, `stem-2`, `stem-3` and so on that are free."""
    names = (Path(name + suffix) for name in numbered_names(stem))
    return itertools.filterfalse(os.path.lexists, names)


def numbered_names(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


def remove_folder(path: Path) -> None:
    """Renames first, so that a half-deleted folder is never taken for a whole one."""
    _remove(path.rename(temporary_beside(path)))


def clear_temporaries(folder: Path) -> None:
    """Removes what a killed process left. The caller must be the folder's only writer."""
    for path in folder.glob(f"{TEMPORARY_PREFIX}*"):
        _remove(path)


def reason(error: Exception) -> str:
    """The system's words for a failure, without its number and path."""
    return getattr(error, "strerror", None) or str(error)


@contextlib.contextmanager
def as_usage_error(failure: str) -> Iterator[None]:
    """For work on a path that the user chose. `failure` starts the message."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"{failure}: {reason(error)}. Check the path, its permissions and the free space."
        ) from None


def writing_in(folder: Path) -> contextlib.AbstractContextManager[None]:
    return as_usage_error(f"Cannot write in {folder}")


def safe_name(text: str) -> str:
    """`text` as a part of a folder's name."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._")[:80]


def _name_for_theirs(path: Path) -> Path:
    return next(numbered(f"{path.with_suffix('')}.yours", path.suffix))


def _say_where(path: Path, kept: Path) -> Path:
    logger.warning("%s is not as rlapp wrote it, so it is kept as %s.", path, kept.name)
    return kept


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink()
