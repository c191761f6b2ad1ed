"""Imports the user's own code: the environments, wrappers, encoders and agents in a config."""

import importlib.util
import logging
import sys
import zlib
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rlapp.errors import RlappError, UsageError
from rlapp.system import paths, sources
from rlapp.system.extras import missing_extra
from rlapp.system.tracebacks import user_traceback

logger = logging.getLogger(__name__)
_announced: set[str] = set()

imported: dict[str, str] = {}  # The file of each module imported here, by its name.


def split_name(name: str) -> tuple[str, str]:
    """The two parts of `module:name`, `file.py:name`, `file.py` or `name`. Either may be empty."""
    module, _, attribute = name.rpartition(":")
    return (name, "") if name.endswith(".py") else (module, attribute)


def module_of(name: str) -> str:
    """The module or file that using `name` would import. Empty if it names none."""
    return split_name(name)[0]


def import_user_module(name: str) -> ModuleType:
    """A `.py` file, or the module `name` from the current folder or the import path."""
    refuse_standard_library(name)
    if name.endswith(".py"):
        module = _import_file(name)
    elif all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        module = sys.modules.get(name) or _import_from(Path.cwd(), name)
    else:
        raise UsageError(f"`{name}` is not a module's name. Write `my_module` or `my_file.py`.")
    if name != "__main__":
        imported[name] = getattr(module, "__file__", None) or "a folder"
        announce_import(name, imported[name])
    return module


def import_user_object(path: str, kind: type | None = None) -> Any:
    """The object that `module:attribute` names. If it is a class, it must subclass `kind`.

    A checkpoint may be a stranger's, so nothing of the standard library can be reached this way.
    """
    module_name, attribute = split_name(path)
    if not (module_name and attribute):
        raise UsageError(f"`{path}` does not name an object. Write `module:name`.")
    found: Any = import_user_module(module_name)
    for name in attribute.split("."):
        if name.startswith("__") or not hasattr(found, name):
            source = imported.get(module_name, "the running script")
            raise UsageError(
                f"The module `{module_name}` ({source}) has no `{attribute}`. Check the spelling."
            )
        found = getattr(found, name)
        if callable(found) or isinstance(found, ModuleType):
            refuse_standard_library(home_of(found), path)
    if kind and isinstance(found, type) and not issubclass(found, kind):
        library = kind.__module__.partition(".")[0]
        raise UsageError(f"`{path}` is a class, but not a subclass of `{library}.{kind.__name__}`.")
    return found


def refuse_standard_library(module: str, path: str | None = None) -> None:
    """Imports nothing. A package's `__main__` is refused too, as importing it runs a program."""
    file = paths.expanded(module) if module.endswith(".py") else None
    top, *rest = ["", file.stem] if file else module.split(".")
    is_standard = top in sys.stdlib_module_names - {"__main__"} and not _is_shadowed(top)
    if is_standard or "__main__" in rest or (file and sources.is_in_standard_library(file)):
        raise UsageError(
            f"`{path or module}` is part of Python's standard library, or a program. rlapp calls "
            "only your own code and that of installed packages, as a config may be a stranger's."
        )


def _is_shadowed(name: str) -> bool:
    """Whether `name` is a module of the user's, such as `test.py`, that hides a standard one."""
    file = getattr(sys.modules[name], "__file__", None) if name in sys.modules else f"{name}.py"
    is_own = (
        file is not None and Path(file).is_file() and not sources.is_in_standard_library(Path(file))
    )
    return is_own and name not in sys.builtin_module_names


def files_of(module: str) -> list[Path]:
    """What importing a module or a `.py` file would run, its packages first. Imports nothing."""
    if module.endswith(".py"):
        return [paths.expanded(module).resolve()]
    origins, places, parts = [], [str(Path.cwd()), *sys.path], module.split(".")
    for depth, part in enumerate(parts, 1):
        if known := sys.modules.get(".".join(parts[:depth])):
            origin, places = getattr(known, "__file__", None), list(getattr(known, "__path__", ()))
        elif part and (spec := PathFinder.find_spec(part, places)):
            origin, places = spec.origin, list(spec.submodule_search_locations or ())
        else:
            break
        origins.append(origin)
    return [Path(origin).resolve() for origin in origins if origin]


def unwrapped(value: Any) -> Any:
    while isinstance(value, partial):
        value = value.func
    return value


def home_of(value: Any) -> str:
    """The module that defines a module, a class or anything callable."""
    value = unwrapped(value)
    if isinstance(value, ModuleType):
        return value.__name__
    return getattr(value, "__module__", None) or type(value).__module__


def announce_import(name: str, file: str) -> None:
    """Says, once for each file, that this process or one of its workers imported it."""
    if file not in _announced:
        _announced.add(file)
        logger.info("Imported `%s` from %s", name, file)


def _import_file(name: str) -> ModuleType:
    file = paths.expanded(name).absolute()
    if not file.is_file():
        raise UsageError(f"There is no file {name} (in {Path.cwd()}). Check the path.")
    # Under its own name if that is free, so that it is one module however it is reached.
    stem = file.stem.replace(".", "_")
    for module_name in (stem, f"{stem}_{zlib.crc32(bytes(file)):08x}"):
        known = sys.modules.get(module_name)
        if known and Path(getattr(known, "__file__", None) or "").resolve() == file.resolve():
            return known
        if not known and module_name not in sys.stdlib_module_names:
            break
    return _import_from(file.parent, module_name, file)


def _import_from(parent: Path, name: str, file: Path | None = None) -> ModuleType:
    folder = str(parent)
    importlib.invalidate_caches()
    sys.path.insert(0, folder)
    try:
        return _execute(name, file) if file else importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}.") and not missing_extra(name, error):
            raise UsageError(
                f"There is no module `{name}` in the current folder ({folder}) or on the import "
                "path. Run rlapp from the folder that holds it, or install it."
            ) from None
        raise _import_failure(name, error) from error
    except Exception as error:
        raise _import_failure(name, error) from error
    finally:
        sources.loaded()  # Now, before the files can be edited.
        # The module may import its neighbours later. At the end, the folder hides no library.
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def _execute(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import_failure(name: str, error: Exception) -> RlappError:
    if mend := missing_extra(name, error):
        return UsageError(mend)
    message = f"Importing `{name}` failed:\n{user_traceback(error)}"
    if isinstance(error, ModuleNotFoundError) and error.name == "gym":
        message += "\nrlapp uses Gymnasium, not the old `gym`: write `import gymnasium as gym`."
    return RlappError(message)
