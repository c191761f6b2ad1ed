"""The files that a study writes at names of its own choice, none of which may cost the user one."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlapp.runs.storage import files

NOTES = ".study.json"
_MARK = {"format": "rlapp-study"}


def read_notes(folder: Path) -> dict[str, Any]:
    """What rlapp has noted about the folder of a study, or of one of its runs."""
    try:
        notes = json.loads((folder / NOTES).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return notes if isinstance(notes, dict) and _MARK.items() <= notes.items() else {}


def noted(folder: Path, topic: str) -> dict[str, Any]:
    found = read_notes(folder).get(topic)
    return found if isinstance(found, dict) else {}


def update_notes(folder: Path, **changes: Any) -> None:
    """The caller must be the folder's only writer."""
    notes = read_notes(folder)
    if (updated := _MARK | notes | changes) != notes:
        with files.writing_in(folder):
            if not notes and os.path.lexists(folder / NOTES):
                files.set_aside(folder / NOTES)
            files.replace_file(folder / NOTES, json.dumps(updated).encode())


def write_own(
    path: Path, content: bytes, is_from_release: Callable[[bytes], bool] = lambda found: False
) -> None:
    """Replaces what rlapp wrote there. Anything else, an edited file too, is kept beside it.

    Earlier releases noted nothing, so `is_from_release` tells their files by the content.
    """
    written = noted(path.parent, "written")
    with files.writing_in(path.parent):
        found = path.read_bytes() if path.is_file() else None
        known = written.get(path.name)
        is_own = found is not None and (
            found == content or (_digest(found) in known if known else is_from_release(found))
        )
        if not is_own and os.path.lexists(path):
            files.set_aside(path)
        # Both, since the process may die before the file is replaced.
        digests = {_digest(x) for x in (content, found if is_own else None) if x is not None}
        update_notes(path.parent, written=written | {path.name: sorted(digests)})
        if found != content:
            files.replace_file(path, content)


def file_lock(path: Path, blocking: bool = True) -> FileLock:
    """Locking may empty a file, and a lock's own file is empty already."""
    with files.writing_in(path.parent):
        if path.is_symlink() or path.is_dir() or (path.is_file() and path.stat().st_size):
            files.set_aside(path)
    return FileLock(path, blocking=blocking)


def _digest(content: bytes) -> str:
    """A checkout on another system may convert the line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
