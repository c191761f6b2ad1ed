"""A fingerprint of the user's own source files that a process has run.

They are the Python files that it has imported, less the standard library, installed packages and
rlapp. A result is only as good as that code, so runs and studies keep their fingerprint.
"""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Mapping
from importlib.util import cache_from_source
from pathlib import Path

import psutil

Fingerprint = dict[str, str]  # The SHA-256 of each file.

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# TensorFlow and PyTorch write such modules for one process, and delete them at its end.
_GENERATED = ("__autograph_generated_file", "_remote_module_non_scriptable")
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()

_UNKNOWN = "unknown"  # The digest of a file that was edited between its import and our first look.

_modules: dict[str, tuple[object, Path | None]] = {}  # With its file, if that is the user's own.
_digests: dict[Path, str] = {}  # As each was when it was imported, and not as it is now.


def is_installed(file: Path) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(file.parts)


def is_in_standard_library(file: Path) -> bool:
    file = file.resolve()
    return file.is_relative_to(_STANDARD_LIBRARY) and not is_installed(file)


def loaded() -> dict[Path, str]:
    """The digest of each file that this process and its workers have imported so far."""
    for name, module in list(sys.modules.items()):
        if name not in _modules or _modules[name][0] is not module:
            _modules[name] = module, (file := _own_file(module))
            if file and (digest := _UNKNOWN if _is_newer_than_import(file) else _digest(file)):
                _digests[file] = digest
    return dict(_digests)


def add(digests: Mapping[Path, str]) -> None:
    """Counts what a worker has imported."""
    _digests.update(dict(digests) | _digests)


def fingerprint() -> Fingerprint:
    """`loaded`, to be stored. Its paths hold for a project that is moved as a whole."""
    return dict(sorted((_portable(file), digest) for file, digest in loaded().items()))


def changed(stored: Mapping[str, str]) -> list[str]:
    """The files of a fingerprint that are gone, or that would now run other code."""
    running = loaded()
    files = {name: Path(name).resolve() for name in stored}
    return [x for x, file in files.items() if stored[x] != (running.get(file) or _digest(file))]


def own_modules() -> dict[str, Path]:
    loaded()
    return {name: file for name, (_, file) in _modules.items() if file and name in sys.modules}


def edited() -> set[Path]:
    """The files that have changed since they were imported."""
    return {file for file, digest in loaded().items() if _digest(file) not in (digest, None)}


def forget(modules: set[str]) -> None:
    """Has these modules imported afresh, as workers' always are."""
    files = {file for name, file in own_modules().items() if name not in modules}
    for name in modules:
        del sys.modules[name]
    for file in _digests.keys() - files:
        if digest := _digest(file):
            _digests[file] = digest
        else:
            del _digests[file]


def _own_file(module: object) -> Path | None:
    # Statically, since any other look at a lazy module imports it.
    try:
        names = object.__getattribute__(module, "__dict__")
    except AttributeError:  # As with cffi's libraries.
        return None
    path, package = names.get("__file__"), names.get("__package__")
    if not (isinstance(path, str) and path.endswith(".py")):
        return None
    is_foreign = any(x in path for x in (*_PACKAGE_FOLDERS, *_GENERATED))
    if is_foreign or str(package).partition(".")[0] == "rlapp":
        return None
    return None if is_in_standard_library(Path(path)) else Path(path).resolve()


def _is_newer_than_import(file: Path) -> bool:
    """Importing a file writes its bytecode, so that tells when the program itself did."""
    try:
        edited, compiled = (Path(x).stat().st_mtime for x in (file, cache_from_source(str(file))))
    except OSError:
        return False
    return edited > compiled > psutil.Process().create_time()


def _digest(file: Path) -> str | None:
    """Line endings do not count, as a checkout on another system may convert them."""
    try:
        content = file.read_bytes() if file.is_file() else None
    except OSError:
        return None
    return None if content is None else hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _portable(file: Path) -> str:
    """From the working folder, so that it does not give away where that is."""
    try:
        return Path(os.path.relpath(file)).as_posix()
    except ValueError:  # On another drive.
        return file.as_posix()
