"""Which functions a stored run may have called: those that this user has trained with or trusted.

A class has to be an environment, a wrapper, a layer or an agent before it is called. Nothing like
that can be told of a plain function, and a stranger's config chooses it and its arguments.
"""

import contextlib
import hashlib
import logging
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from rlapp.configs.keys import flatten
from rlapp.configs.loader import read_config, target_file
from rlapp.configs.schema import Config
from rlapp.errors import RlappError, UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.lookup import CHECKPOINTS, CONFIG, find_checkpoint
from rlapp.runs.storage.metrics import METRICS
from rlapp.runs.storage.named_code import opposing_checkpoints, refuse_unsafe_names
from rlapp.system import sources
from rlapp.system.user_imports import files_of, home_of, import_user_object, split_name, unwrapped

logger = logging.getLogger(__name__)

_ENV_FUNCTIONS = (":parallel_env", ":env")  # No other function is called as an environment.
_OF_A_RUN = (CHECKPOINTS, METRICS)  # Beside a config.toml, either shows that it is a run's.
_unrecorded: set[Path] = set()  # Trusted by this process alone.


class UntrustedError(UsageError):
    pass


def function_names(config: Config) -> list[str]:
    """The names that may be those of plain functions."""
    envs = (name for name in (config.env, config.eval.env or "") if name.endswith(_ENV_FUNCTIONS))
    names = (*envs, *(wrapper.name for wrapper in config.wrappers), config.network.encoder)
    names += (config.baseline or "",)
    return [name for name in dict.fromkeys(names) if ":" in name]


def remember(config: Config) -> None:
    """Trusts its functions from now on. Each has a file, so that runs need no lock to add one."""
    for name in function_names(config):
        if not (record := _record_of(name)).exists():
            try:
                record.parent.mkdir(parents=True, exist_ok=True)
                files.replace_file(record, f"{name}\n".encode())
            except OSError as error:
                _unrecorded.add(record)
                logger.warning(
                    "Cannot note in %s that you trust `%s`: %s. Later commands may need --trust.",
                    *(record.parent, name, files.reason(error)),
                )


def grant(config: Config) -> None:
    """What `--trust` does. It covers the opponents that the config names, too."""
    remember(config)
    for name in opposing_checkpoints(config):
        remember(find_checkpoint(name).unchecked_config)


def require_trusted(config: Config, used: Collection[str], stored_in: Path) -> None:
    """`used` is what is about to be called. The refusal lists all that `--trust` would allow."""
    names = function_names(config)
    if all(_is_trusted(name) for name in names if name in used):
        return
    untrusted = []
    for name in names:
        with contextlib.suppress(RlappError):  # It cannot be imported, as yet.
            if _is_trusted(name):
                continue
        untrusted.append(f"`{name}`")
    raise UntrustedError(
        f"{stored_in} would call {', '.join(untrusted)}, from outside the working folder, with "
        "arguments of its own choice. If you trust that, add --trust once (`trust=True` in Python)."
    )


def require_trusted_run(run_dir: Path, overrides: Mapping[str, Any], trust: bool) -> None:
    """Checks a run folder's config, less what the user's own `overrides` replace."""
    config = read_config(run_dir / CONFIG, import_agent=False)
    refuse_unsafe_names(config, run_dir)
    if trust:
        grant(config)
    given, stored = flatten(dict(overrides)), config.as_table()
    kept = {key: value for key, value in flatten(stored).items() if key not in given}
    used = {str(kept.get(key)) for key in ("env", "eval.env", "network.encoder", "baseline")}
    used |= {wrapper["name"] for wrapper in kept.get("wrappers", ())}
    require_trusted(config, used, run_dir)


def require_trusted_target(target: str | Path, overrides: Mapping[str, Any], trust: bool) -> None:
    """A new run may start from a stored run's config.toml. Any other target is the user's own."""
    if run_dir := run_behind(target):
        require_trusted_run(run_dir, overrides, trust)


def run_behind(target: str | Path) -> Path | None:
    """The run whose config.toml `target` is, if any."""
    file = target_file(target)
    if file and file.name == CONFIG and any((file.parent / x).exists() for x in _OF_A_RUN):
        return file.parent
    return None


def _is_trusted(name: str) -> bool:
    if (record := _record_of(name)) in _unrecorded or record.exists():
        return True
    found = import_user_object(name)
    if isinstance(found, type) or _is_wrapper_class(unwrapped(found)):
        return True
    path = getattr(sys.modules.get(home_of(found)), "__file__", None)
    file = Path(path).resolve() if path else None
    # A virtual environment often lies in the working folder, and is no part of the project.
    return bool(file and file.is_relative_to(Path.cwd()) and not sources.is_installed(file))


def _is_wrapper_class(value: Any) -> bool:
    import gymnasium

    return isinstance(value, type) and issubclass(value, gymnasium.Wrapper)


def _record_of(name: str) -> Path:
    """An installed function is known by its name, and any other by its file too."""
    module, attribute = split_name(name)
    own = [file for file in files_of(module)[-1:] if not sources.is_installed(file)]
    key = f"{own[0] if own else module}:{attribute}".encode(errors="backslashreplace")
    return Path(platformdirs.user_data_dir("rlapp"), "trusted", hashlib.sha256(key).hexdigest())
