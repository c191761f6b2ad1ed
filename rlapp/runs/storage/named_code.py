"""The code that a stored config names, which may be a stranger's choice."""

from pathlib import Path

from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.system.user_imports import refuse_standard_library


def named_code(config: Config) -> list[str]:
    """Each `module:name` and file that using the config would import. Imports none of them."""
    wrappers = (wrapper.name for wrapper in config.wrappers)
    envs = (config.env, config.eval.env or "", str(config.compiled_env))
    names = (*envs, *wrappers, config.network.encoder, config.agent)
    return [name for name in dict.fromkeys(names) if ":" in name or name.endswith(".py")]


def refuse_unsafe_names(config: Config, stored_in: Path) -> None:
    """All that can be told before any import. `stored_in` is its checkpoint or run folder."""
    stored_in = stored_in.resolve()
    run = stored_in.parents[1] if stored_in.parent.name == "checkpoints" else stored_in
    for name in named_code(config):
        module = name if name.endswith(".py") else name.rpartition(":")[0]
        refuse_standard_library(module, name)
        file = Path(module if module.endswith(".py") else module.replace(".", "/")).expanduser()
        exists = file.exists() or Path(f"{file}.py").exists()
        # Whoever works inside that folder has chosen to trust what is in it.
        if exists and file.resolve().is_relative_to(run) and not Path.cwd().is_relative_to(run):
            raise UsageError(
                f"`{name}` is code inside {run}, and rlapp runs none that comes with a checkpoint. "
                "If you trust it, move the checkpoint out of that folder."
            )
