"""A checkpoint's `manifest.json`: strict JSON that carries its own checksum."""

import errno
import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rlapp.errors import CheckpointError
from rlapp.runs.storage.files import reason

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
MOST_BYTES = 16 * 2**20
MOST_DEPTH = 100
_FORMAT = "rlapp-checkpoint"
_CHECKSUM = "manifest_sha256"
_FLOAT = "$float"  # Marks a number that strict JSON lacks: {"$float": "-inf"}.


class DamagedCheckpointError(CheckpointError):
    """A checkpoint that no version of rlapp could read, so an earlier one may stand in."""

    def __init__(self, folder: Path, fault: str) -> None:
        super().__init__(folder, fault)
        self.folder = folder
        self.fault = fault

    def __str__(self) -> str:
        return (
            f"The checkpoint {self.folder} is damaged or not rlapp's: {self.fault}. "
            "Use another checkpoint of the run, or copy this one again."
        )


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Tells damage from failures, such as a denied permission, that leave the file intact."""
    try:
        if file.exists() and not file.is_file():
            raise DamagedCheckpointError(file.parent, f"{file.name} is not a regular file")
        yield
    except FileNotFoundError:
        raise DamagedCheckpointError(file.parent, f"{file.name} is missing") from None
    except OSError as error:
        if error.errno == errno.EIO:
            raise DamagedCheckpointError(file.parent, f"{file.name} is unreadable") from None
        raise CheckpointError(f"Cannot read {file}: {reason(error)}.") from None


def encode_manifest(fields: dict[str, Any]) -> bytes:
    """Raises ValueError or TypeError for fields that could not be read back."""
    manifest = _to_json({"format": _FORMAT, "format_version": FORMAT_VERSION, **fields}, 0)
    manifest.pop(_CHECKSUM, None)
    manifest[_CHECKSUM] = _checksum(manifest)
    # One line a field: readable, and indentation does not swell long lists of bounds.
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in manifest.items())
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if len(content) > MOST_BYTES:
        raise ValueError(f"its manifest would be over {MOST_BYTES // 2**20} MiB")
    return content


def read_manifest(folder: Path) -> dict[str, Any]:
    with reading(folder / MANIFEST), (folder / MANIFEST).open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise DamagedCheckpointError(folder, f"{MANIFEST} is over {MOST_BYTES // 2**20} MiB")
    try:
        stored = json.loads(content)
        manifest = _from_json(stored, 0)
    except RecursionError:
        fault = f"{MANIFEST} is nested over {MOST_DEPTH} deep"
        raise DamagedCheckpointError(folder, fault) from None
    except ValueError:
        raise DamagedCheckpointError(folder, f"{MANIFEST} is not valid JSON") from None

    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1 or manifest.get("format") != _FORMAT:
        raise DamagedCheckpointError(folder, f"{MANIFEST} does not name rlapp's format")
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"The checkpoint {folder} has format version {version}, newer than the "
            f"{FORMAT_VERSION} that this rlapp reads. Upgrade rlapp."
        )
    if stored.pop(_CHECKSUM, None) != _checksum(stored):
        raise DamagedCheckpointError(folder, f"{MANIFEST} does not match its checksum")
    return manifest


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the values, not the bytes, so that converted line endings do no harm."""
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _to_json(value: Any, depth: int) -> Any:
    if depth > MOST_DEPTH:
        raise ValueError(f"its manifest would be nested over {MOST_DEPTH} deep")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _to_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT: str(value)}
    return value


def _from_json(value: Any, depth: int) -> Any:
    if depth > MOST_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        return [_from_json(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {_FLOAT}:
        return float(str(value[_FLOAT]))
    return {key: _from_json(item, depth + 1) for key, item in value.items()}
