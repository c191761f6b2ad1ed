"""Finds what a Gymnasium id, a class or a file names, or says what was meant."""

import difflib
import importlib
import re
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rlapp.envs.adapters.foreign import IN_TURNS, NAMESPACES, adapter_for, load_adapter
from rlapp.envs.faults import FOREIGN, foreign_interface
from rlapp.errors import UsageError, did_you_mean
from rlapp.system.extras import needs_extra
from rlapp.system.paths import expanded, is_file
from rlapp.system.tf_import import import_tensorflow, set_library_defaults
from rlapp.system.user_imports import import_user_module, import_user_object, module_of, split_name

PARALLEL_ENV, AEC_ENV = "parallel_env", "env"
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def find_spec(env_id: str) -> EnvSpec:
    """The registration of `Id-v0` or `module:Id-v0`, importing whatever registers it.

    A `.py` file can stand for the module. For `module:Class` and `file.py`, one is made up.
    """
    module, bare_id = split_name(env_id)
    library = module.partition(".")[0]
    if library in FOREIGN and library != "gym":
        raise UsageError(f"`{env_id}` is not a Gymnasium environment. {FOREIGN[library]}")
    set_library_defaults()
    loaded = _import(module) if module else None
    namespace, _, name = bare_id.partition("/")
    if namespace in NAMESPACES and name and bare_id not in gym.registry:
        creator, kwargs = load_adapter(NAMESPACES[namespace], env_id).find(name)
        return EnvSpec(re.sub(r"\W", "_", name), entry_point=creator, kwargs=kwargs)
    if loaded and not bare_id:
        return _only_environment(loaded, env_id)
    if bare_id.startswith("rlapp/"):
        from rlapp.envs.games import register_games

        register_games()
    elif bare_id.startswith("ALE/") or ("NoFrameskip-v" in bare_id and bare_id not in gym.registry):
        _import_atari(env_id)

    latest = _latest_version(bare_id)
    if loaded and latest and _hides(loaded, bare_id, gym.registry[latest]):
        latest = None
    if latest is not None and latest.rpartition("-v")[0] == bare_id:
        return gym.registry.get(bare_id) or gym.registry[latest]
    spec = gym.registry.get(bare_id)
    if spec is not None and not _is_placeholder(spec):
        return spec
    if loaded and latest is None and hasattr(loaded, bare_id.partition(".")[0]):
        return _spec_of(import_user_object(env_id), env_id, loaded)
    prefix = f"{module}:" if module else ""
    if latest is not None and latest != bare_id:
        raise UsageError(
            f"`{env_id}` is retired or was never released. Use `{prefix}{latest}`, the current one."
        )
    raise UsageError(f"There is no environment `{env_id}`. {_suggestion(module, bare_id, loaded)}")


def install_hint(spec: EnvSpec) -> str | None:
    """How to install what one of Gymnasium's own environments needs."""
    for package, extra in _EXTRAS.items():
        if str(spec.entry_point).startswith(package):
            return needs_extra(spec.id, extra)
    return None


def _import(module: str) -> ModuleType:
    """TensorFlow is imported first, quietly and with its cache, for a file that will need it."""
    file = expanded(module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
    if is_file(file) and b"CompiledEnv" in file.read_bytes():
        import_tensorflow()
    return import_user_module(module)


def _is_environment(kind: object) -> bool:
    is_class = isinstance(kind, type) and (issubclass(kind, gym.Env) or adapter_for(kind))
    return bool(is_class) and not issubclass(cast(type, kind), gym.Wrapper)


def _spec_of(kind: Any, env_id: str, module: ModuleType) -> EnvSpec:
    """Only an environment's class is ever called, or one of PettingZoo's usual functions.

    The name may be a stranger's.
    """
    if _is_environment(kind):
        return EnvSpec(re.sub(r"\W", "_", kind.__name__), entry_point=kind)
    name = split_name(env_id)[1]
    has_turns = any(adapter_for(each) == IN_TURNS for each in vars(module).values())
    if callable(kind) and (name == PARALLEL_ENV or (name == AEC_ENV and has_turns)):
        return EnvSpec(name, entry_point=kind)
    if name == AEC_ENV and hasattr(module, PARALLEL_ENV):
        raise UsageError(
            f"The agents of `{env_id}` do not take turns. Name their `ParallelEnv`: "
            f"`{module_of(env_id)}:{PARALLEL_ENV}`."
        )
    if isinstance(kind, type) and issubclass(kind, gym.Wrapper):
        raise UsageError(
            f"`{env_id}` is a wrapper. Name the environment that it wraps, and list it in "
            "`wrappers`. Or register an id for it with `gymnasium.register`."
        )
    foreign = foreign_interface(kind if isinstance(kind, type) else type(kind))
    raise UsageError(
        f"`{env_id}` is not a subclass of `gymnasium.Env`. "
        + (foreign or "Name such a class, or register an id for this with `gymnasium.register`.")
    )


def _classes_in(module: ModuleType) -> list[type]:
    """The environments that it defines, and does not merely import."""
    own = (
        x for x in vars(module).values() if isinstance(x, type) and x.__module__ == module.__name__
    )
    return [kind for kind in dict.fromkeys(own) if foreign_interface(kind) or _is_environment(kind)]


def _hides(module: ModuleType, name: str, spec: EnvSpec) -> bool:
    """Whether `name` is the module's own class, and only by chance that of another's id."""
    creator = spec.entry_point or spec.vector_entry_point
    if not isinstance(creator, str):
        creator = f"{getattr(creator, '__module__', '')}:{getattr(creator, '__name__', '')}"
    home, made_by = split_name(creator)
    theirs, ours = home.split("."), module.__name__.split(".")
    # A package may register its module's class. A sibling's class of that name is another.
    is_siblings = made_by == name and any(a != b for a, b in zip(theirs, ours, strict=False))
    is_anothers = theirs[0] != ours[0] or is_siblings
    return is_anothers and getattr(module, name, None) in _classes_in(module)


def _only_environment(module: ModuleType, file: str) -> EnvSpec:
    """With its time limit and arguments, if the file registers it once."""
    kinds = _classes_in(module)
    if len(kinds) != 1:
        names = ", ".join(f"{file}:{kind.__name__}" for kind in kinds[:8])
        mend = f"Name one: {names}." if kinds else "Define a subclass of `gymnasium.Env` in it."
        raise UsageError(f"{file} defines {len(kinds) or 'no'} environments. {mend}")
    entry_points = (kinds[0], f"{module.__name__}:{kinds[0].__name__}")
    made_up = _spec_of(kinds[0], file, module)
    registered = [
        spec
        for spec in gym.registry.values()
        if (spec.entry_point or spec.vector_entry_point) in entry_points
    ]
    return registered[0] if len(registered) == 1 else made_up


def _import_atari(env_id: str) -> None:
    try:
        ale_py = importlib.import_module("ale_py")
    except ImportError:
        raise UsageError(needs_extra(env_id, "atari")) from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # No banner for each instance.


def _is_placeholder(spec: EnvSpec) -> bool:
    """Gymnasium keeps some retired ids registered, with an entry point that only raises."""
    return getattr(spec.entry_point, "__name__", "") == "_raise_mujoco_py_error"


def _latest_version(bare_id: str) -> str | None:
    try:
        namespace, name, _ = parse_env_id(bare_id)
    except gym.error.Error:
        return None
    version = find_highest_version(namespace, name)
    return None if version is None else get_env_id(namespace, name, version)


def _suggestion(module: str, bare_id: str, loaded: ModuleType | None) -> str:
    classes = [kind.__name__ for kind in _classes_in(loaded)] if loaded else []
    if "-" not in bare_id and (guess := did_you_mean(bare_id, classes, f"{module}:")):
        return guess
    known = {name.lower(): name for name, spec in gym.registry.items() if not _is_placeholder(spec)}
    nearest = difflib.get_close_matches(bare_id.lower(), known, n=1, cutoff=0.7)
    if nearest:
        prefix = f"{module}:" if module else ""
        return f"Did you mean `{prefix}{_latest_version(known[nearest[0]]) or known[nearest[0]]}`?"
    if module:
        return f'Let `{module}` call `gymnasium.register("{bare_id}", entry_point=YourClass)`.'
    return f"If a module of yours registers it, write `my_module:{bare_id}`."
