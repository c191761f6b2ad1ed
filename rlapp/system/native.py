"""Builds a C++ file for this processor at its first use, and keeps the library in the cache."""

import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from rlapp.system.compile_cache import cache_folder, toolchain

_FLAGS = ["-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-pthread"]
_FLAGS += ["-shared"] + ["-march=native"] * (platform.machine() == "x86_64")  # Arm always has NEON.


class BuildError(Exception):
    """Says in a few words why there is no library."""


def load_library(source: Path, include: str) -> ctypes.CDLL:
    compiler = _compiler()
    program = Path(compiler[0]).resolve()
    facts = [source.read_text(), *compiler, *_FLAGS, program, program.stat().st_mtime, toolchain()]
    name = f"{source.stem}-{_checksum(repr(facts).encode())}"
    root = cache_folder()
    for entry in root.glob(f"kernels/{name}-*.so") if root else ():
        with contextlib.suppress(OSError):  # Loading a damaged library could end the process.
            if entry.name == f"{name}-{_checksum(entry.read_bytes())}.so":
                return ctypes.CDLL(str(entry))
            entry.unlink()
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, f"{name}.so")
        command = [*compiler, *_FLAGS, f"-I{include}", str(source), "-o", str(built)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
            cause = next((line for line in lines if "error" in line), lines[0])
            raise BuildError(f"{compiler[0]} failed ({cause.strip()})")
        if root:
            with contextlib.suppress(OSError):
                kept = root / "kernels" / f"{name}-{_checksum(built.read_bytes())}.so"
                kept.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy(built, kept.with_suffix(f".{os.getpid()}"))).replace(kept)
                return ctypes.CDLL(str(kept))
        return ctypes.CDLL(str(built))


def _compiler() -> list[str]:
    asked = shlex.split(os.environ.get("CXX", ""))
    for name in asked[:1] or ("c++", "g++", "clang++"):
        if found := shutil.which(name):
            return [found, *asked[1:]]
    raise BuildError(f"there is no C++ compiler{f' called {asked[0]}' if asked else ''}")


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
