"""Imports the user's own code: the environments, wrappers, encoders and agents in a config."""

import importlib
import logging
import sys
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from rlapp.errors import RlappError, UsageError
from rlapp.system.tracebacks import user_traceback

logger = logging.getLogger(__name__)

imported: dict[str, str] = {}  # The file of each module imported here, by its name.


def import_user_module(name: str) -> ModuleType:
    """The module `name`, from the current folder or the import path and nowhere else."""
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise UsageError(f"`{name}` is not a module's name. Write `my_module` or `package.module`.")
    module = sys.modules.get(name) or _import_from_current_folder_first(name)
    if name != "__main__":
        imported[name] = getattr(module, "__file__", None) or "a folder"
        announce_import(name, imported[name])
    return module


def import_user_object(path: str) -> Any:
    """The object that `module:attribute` names."""
    module_name, _, attribute = path.partition(":")
    if not attribute:
        raise UsageError(f"`{path}` does not name an object. Write `module:name`.")
    module = import_user_module(module_name)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        source = imported.get(module_name, "the running script")
        raise UsageError(
            f"The module `{module_name}` ({source}) has no `{attribute}`. Check the spelling."
        ) from None


@cache
def announce_import(name: str, file: str) -> None:
    """Says, once, that a module was imported by this process or one of its workers."""
    logger.info("Imported `%s` from %s", name, file)


def _import_from_current_folder_first(name: str) -> ModuleType:
    folder = str(Path.cwd())
    importlib.invalidate_caches()
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            hint = " Leave out the `.py`." if name.endswith(".py") else ""
            raise UsageError(
                f"There is no module `{name}` in the current folder ({folder}) or on the import "
                f"path. Run rlapp from the folder that holds it, or install it.{hint}"
            ) from None
        raise _import_failure(name, error) from error
    except Exception as error:
        raise _import_failure(name, error) from error
    finally:
        # The module may import its neighbours later. At the end, the folder hides no library.
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def _import_failure(name: str, error: Exception) -> RlappError:
    message = f"Importing `{name}` failed:\n{user_traceback(error)}"
    if isinstance(error, ModuleNotFoundError) and error.name == "gym":
        message += "\nrlapp uses Gymnasium, not the old `gym`: write `import gymnasium as gym`."
    return RlappError(message)
