"""Finds what a Gymnasium id names, or says what was meant."""

import difflib
import importlib

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rlapp.errors import UsageError
from rlapp.system.user_imports import import_user_module

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def find_spec(env_id: str) -> EnvSpec:
    """The registration of `Id-v0` or `module:Id-v0`, importing whatever registers it."""
    module, _, bare_id = env_id.rpartition(":")
    if module:
        import_user_module(module)
    if bare_id.startswith("rlapp/"):
        from rlapp.envs.games import register_games

        register_games()
    elif bare_id.startswith("ALE/") or ("NoFrameskip-v" in bare_id and bare_id not in gym.registry):
        _import_atari(env_id)

    latest = _latest_version(bare_id)
    if latest is not None and latest.rpartition("-v")[0] == bare_id:
        return gym.registry.get(bare_id) or gym.registry[latest]
    spec = gym.registry.get(bare_id)
    if spec is not None and not _is_placeholder(spec):
        return spec
    prefix = f"{module}:" if module else ""
    if latest is not None and latest != bare_id:
        raise UsageError(
            f"`{env_id}` is retired or was never released. Use `{prefix}{latest}`, the current one."
        )
    raise UsageError(f"There is no environment `{env_id}`. {_suggestion(module, bare_id)}")


def install_hint(spec: EnvSpec) -> str | None:
    """How to install what one of Gymnasium's own environments needs."""
    for package, extra in _EXTRAS.items():
        if str(spec.entry_point).startswith(package):
            return _needs_extra(spec.id, extra, f'"gymnasium[{extra}]"')
    return None


def _needs_extra(env_id: str, extra: str, packages: str) -> str:
    return (
        f"`{env_id}` needs the {extra} extra. Run `pip install {packages}`, "
        f'or `pip install ".[{extra}]"` in your clone of rlapp.'
    )


def _import_atari(env_id: str) -> None:
    try:
        ale_py = importlib.import_module("ale_py")
    except ImportError:
        packages = '"gymnasium[atari]" opencv-python-headless'
        raise UsageError(_needs_extra(env_id, "atari", packages)) from None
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


def _suggestion(module: str, bare_id: str) -> str:
    known = {name.lower(): name for name, spec in gym.registry.items() if not _is_placeholder(spec)}
    nearest = difflib.get_close_matches(bare_id.lower(), known, n=1, cutoff=0.7)
    if nearest:
        prefix = f"{module}:" if module else ""
        return f"Did you mean `{prefix}{_latest_version(known[nearest[0]]) or known[nearest[0]]}`?"
    if module:
        return f'Let `{module}` call `gymnasium.register("{bare_id}", entry_point=YourClass)`.'
    return f"If a module of yours registers it, write `my_module:{bare_id}`."
