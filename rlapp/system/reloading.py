"""Has a program that goes on, such as a notebook, run the user's files as they are now."""

import ast
import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from rlapp.system import sources
from rlapp.system.user_imports import files_of, imported

_users = 0  # Calls of rlapp that are under way.


@contextlib.contextmanager
def current_code(*given: object) -> Iterator[None]:
    """Edited modules are imported afresh. Within it none is, so that a run keeps one version.

    A class or a function among `given` is the caller's choice of version, so then none is either.
    """
    global _users
    if not _users and not any(map(callable, given)):
        _forget_edited()
    _users += 1
    try:
        yield
    finally:
        _users -= 1


def _forget_edited() -> None:
    modules, edited = sources.own_modules(), sources.edited()
    modules.pop("__main__", None)
    stale = {name for name, file in modules.items() if file in edited}
    for name in stale:  # Its bytecode would pass for current if it was edited within the second.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(str(modules[name]))).unlink()
    stale |= {name for name in imported.keys() & modules if _is_hidden(name, modules[name])}
    if stale:
        imports = {name: _imports_of(name, file) for name, file in modules.items()}
        while importers := {name for name in modules.keys() - stale if imports[name] & stale}:
            stale |= importers
        _unbind(stale)
    sources.forget(stale)


def _is_hidden(name: str, file: Path) -> bool:
    """Whether the working folder has changed to one with another module of that name."""
    here = Path(f"{name}.py")
    return here.is_file() and files_of(str(here)) != [file]


def _imports_of(name: str, file: Path) -> set[str]:
    """The modules that its import statements may name, and the packages that hold it."""
    names = {name}
    with contextlib.suppress(OSError, SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, sys.modules[name].__package__)
                names |= {f"{base}.{alias.name}" for alias in node.names}
    return {x.rsplit(".", cut)[0] for x in names for cut in range(x.count(".") + 1)}


def _unbind(stale: set[str]) -> None:
    """Their packages, and Gymnasium's registry, would go on handing out the old objects."""
    for name in stale:
        package, _, child = name.rpartition(".")
        if package in sys.modules:
            vars(sys.modules[package]).pop(child, None)
    for spec in getattr(sys.modules.get("gymnasium"), "registry", {}).values():
        for field in ("entry_point", "vector_entry_point"):
            creator = getattr(spec, field)
            module, name = (getattr(creator, x, "") for x in ("__module__", "__qualname__"))
            if module in stale and name.isidentifier():
                setattr(spec, field, f"{module}:{name}")
