"""Keeps XLA's compiled programs between runs, in the user's cache folder.

TensorFlow trusts whatever it finds in its cache and fails when it cannot write there. So it never
sees the shared folder: each process gives it a private one, filled with the entries whose
checksums hold, and publishes the new entries when it exits.
"""

import atexit
import contextlib
import hashlib
import os
import platform
import shutil
from importlib import metadata
from pathlib import Path

import platformdirs
import psutil

from rlapp.system import paths

_MOST_BYTES = 32_000_000  # Every entry is checked at each start, so the cache stays small.
_LEAST_FREE_BYTES = 500_000_000
_FLAG = "--tf_xla_persistent_cache_directory"
# The folder's name tells processors apart, but not GPUs.
_ONLY_CPU = "--tf_xla_persistent_cache_device_types=CPU,XLA_CPU_JIT"


class CompileCache:
    def __init__(self, shared: Path) -> None:
        self._shared = shared  # Its entries are named `<sha256>.<TensorFlow's own name>.pb`.
        self._prefix = f"running-{platform.node()}-"
        self.private = shared / f"{self._prefix}{os.getpid()}"
        self._known: set[str] = set()

    def open(self) -> None:
        self._clear_abandoned()
        self.private.mkdir(parents=True)
        room = _MOST_BYTES
        for entry in sorted(self._shared.glob("*.pb"), key=_age):
            checksum, _, name = entry.name.partition(".")
            with contextlib.suppress(OSError):  # Another run may be pruning it.
                content = entry.read_bytes()
                room -= len(content)
                if room < 0 or name in self._known or _sha256(content) != checksum:
                    entry.unlink()
                    continue
                _link_or_copy(entry, self.private / name)
                self._known.add(name)

    def publish(self) -> None:
        with contextlib.suppress(OSError):
            for entry in self.private.glob("*.pb"):
                if entry.name not in self._known:
                    entry.replace(self._shared / f"{_sha256(entry.read_bytes())}.{entry.name}")
        shutil.rmtree(self.private, ignore_errors=True)

    def _clear_abandoned(self) -> None:
        for folder in self._shared.glob("running-*"):
            pid = folder.name.removeprefix(self._prefix)
            if pid.isdecimal() and (folder == self.private or not psutil.pid_exists(int(pid))):
                shutil.rmtree(folder, ignore_errors=True)


def cache_folder() -> Path | None:
    """None if the user has turned it off."""
    root = os.environ.get("RLAPP_CACHE_DIR") or platformdirs.user_cache_dir("rlapp")
    return None if root == "off" else paths.expanded(root).absolute()


def compile_cache_flag() -> str:
    """Opens the cache, and returns TensorFlow's flag for it; nothing if it cannot be used."""
    root = cache_folder()
    if not root or "'" in str(root) or _FLAG in os.environ.get("TF_XLA_FLAGS", ""):
        return ""
    with contextlib.suppress(OSError, metadata.PackageNotFoundError):
        cache = CompileCache(root / f"xla-{toolchain()}")
        cache.open()
        atexit.register(cache.publish)
        if shutil.disk_usage(cache.private).free > _LEAST_FREE_BYTES:
            # Quoted, as the path may hold spaces.
            return f"{_FLAG}='{cache.private}' {_ONLY_CPU}"
    return ""


def toolchain() -> str:
    """Machine code is valid for one compiler and one kind of processor, and homes are shared."""
    processor = [platform.machine(), platform.processor() if os.name == "nt" else ""]
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
        processor += [line for line in lines if line.startswith(("model name", "flags", "Feat"))]
    flags = [os.environ.get(name, "") for name in ("XLA_FLAGS", "TF_XLA_FLAGS")]
    facts = [metadata.version("tensorflow"), *flags, *processor, str(os.cpu_count())]
    return _sha256(repr(facts).encode())[:16]


def _age(entry: Path) -> float:
    try:
        return -entry.stat().st_mtime
    except OSError:
        return 0.0


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        partial = target.with_suffix(".partial")
        shutil.copyfile(source, partial)
        partial.replace(target)
