"""How much memory the machine, a container and `ulimit` leave to this process."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# By controller, which version 2 leaves unnamed: the files of a group's limit and of its use.
_FILES = {
    "": ("memory.max", "memory.current"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes"),
}
_CACHES = ("active_file", "inactive_file")


def memory_limit() -> int:
    """The bytes that it could have if nothing else were running."""
    return min(limit for limit, _ in _allowances())


def available_memory() -> int:
    """The further bytes that it can have now."""
    return max(0, min(limit - used for limit, used in _allowances()))


def format_bytes(count: float) -> str:
    for unit in ("kB", "MB", "GB"):
        count /= 1000
        if count < 1000:
            return f"{count:.3g} {unit}"
    return f"{count / 1000:,.0f} TB"


def _allowances() -> Iterator[tuple[int, int]]:
    """Each limit, with how much of it is in use."""
    machine, process = psutil.virtual_memory(), psutil.Process()
    with warnings.catch_warnings(action="ignore"):  # Of figures that a sandbox does not give.
        swap = psutil.swap_memory().free  # Other programs can be moved there.
    yield machine.total, max(0, machine.total - machine.available - swap)
    if hasattr(process, "rlimit"):
        for kind, use in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit, getattr(process.memory_info(), use, 0)
    for group, files in _cgroups():
        with contextlib.suppress(OSError, ValueError):  # No such group, or "max".
            limit, used = (int((group / name).read_text()) for name in files)
            counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            cached = sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in _CACHES)
            yield limit, used - cached


def _cgroups() -> Iterator[tuple[Path, tuple[str, str]]]:
    """This process's groups and their parents, as a job scheduler or a container sets them."""
    with contextlib.suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents) if controller in _FILES else ():
                yield _CGROUPS / controller / group, _FILES[controller]
