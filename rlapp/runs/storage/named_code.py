"""The code that a stored config names, which may be a stranger's choice."""

from pathlib import Path

from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.system import paths
from rlapp.system.user_imports import files_of, module_of, refuse_standard_library


def named_code(config: Config) -> list[str]:
    """Each `module:name` and file that using the config would import. Imports none of them.

    An opponent's checkpoint is listed too, as it names code of its own.
    """
    return [*_modules(config), *opposing_checkpoints(config)]


def refuse_unsafe_names(config: Config, stored_in: Path) -> None:
    """All that can be told before any import. `stored_in` is its checkpoint or run folder."""
    for name in _modules(config):
        module = module_of(name)
        refuse_standard_library(module, name)
        for file in files_of(module):
            _refuse_inside(stored_in, file, f"`{name}` is code")
    for name in opposing_checkpoints(config):
        _refuse_inside(stored_in, paths.expanded(name), f"The opponent `{name}` may name code")


def _modules(config: Config) -> list[str]:
    wrappers = (wrapper.name for wrapper in config.wrappers)
    envs = (config.env, config.eval.env or "", str(config.compiled_env))
    names = (*envs, *wrappers, config.network.encoder, config.agent, config.baseline or "")
    return list(filter(module_of, dict.fromkeys(names)))


def opposing_checkpoints(config: Config) -> list[str]:
    names = dict.fromkeys((config.eval.opponent, *(config.eval.opponents or ())))
    return list(filter(paths.is_folder, names))


def _refuse_inside(stored_in: Path, path: Path, what: str) -> None:
    stored_in = stored_in.resolve()
    run = stored_in.parents[1] if stored_in.parent.name == "checkpoints" else stored_in
    for folder in (run, stored_in):
        # Whoever works inside that folder has chosen to trust what is in it.
        if path.resolve().is_relative_to(folder) and not Path.cwd().is_relative_to(folder):
            raise UsageError(
                f"{what} inside {folder}, and rlapp runs none that comes with a checkpoint. "
                "If you trust it, move the checkpoint out of that folder."
            )
