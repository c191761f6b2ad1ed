"""Chooses which policies LiteRT runs, and keeps their programs in the user's cache.

A program is code, so it is never read from a checkpoint. It holds no weights, so one serves every
checkpoint with the same agent, settings and spaces.
"""

import contextlib
import functools
import hashlib
import json
import secrets
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np
import safetensors.numpy

import rlapp
from rlapp.configs.agent_lookup import BUILT_IN
from rlapp.configs.schema import Config
from rlapp.policy import litert
from rlapp.policy.litert import Program
from rlapp.policy.simulations import simulations_of
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import convolved_images
from rlapp.spaces.stored import encode_description
from rlapp.system.compile_cache import cache_folder

_MOST_PROGRAMS = 1000  # Each takes a few kilobytes.
# No built-in `act` depends on these.
_IGNORED = {"seed", "env", "env_kwargs", "eval", "log", "checkpoint", "stop", "num_workers"}


def suits_litert(config: Config, description: EnvDescription) -> bool:
    """A fixed rule, never timed, because it changes the rounding. It is for a policy on a CPU."""
    has_large_images = any(x.large for x in convolved_images(description, config).values())
    is_plain = config.optimizer.precision == "float32" and not simulations_of(config)
    return is_plain and not has_large_images and litert.is_available()


def folder_for(config: Config) -> Path | None:
    """None if the cache is off, or for a user's own code, since what decides that is not known."""
    is_ours = config.agent in BUILT_IN and config.network.encoder in ("auto", "dense")
    return root / "litert" if is_ours and (root := cache_folder()) else None


def cached_program(
    config: Config,
    description: EnvDescription,
    variant: str,
    convert: Callable[[], Program | None] = lambda: None,
) -> Program | None:
    """The program in the cache, or else what `convert` gives, which is then kept."""
    if not (folder := folder_for(config)):
        return convert()
    settings = {key: value for key, value in config.as_table().items() if key not in _IGNORED}
    facts = [variant, settings, encode_description(description), _code()]
    key = hashlib.sha256(json.dumps(facts, sort_keys=True, default=repr).encode()).hexdigest()
    path = folder / key
    if not (program := _read(path)) and (program := convert()):
        with contextlib.suppress(OSError):
            _write(path, program)
    return program


@functools.cache
def _code() -> list[str]:
    digest, root = hashlib.sha256(), Path(rlapp.__file__).parent
    for package in ("agents", "configs", "core", "policy", "spaces"):
        for file in sorted((root / package).resolve().rglob("*.py")):
            digest.update(file.read_bytes())
    return [digest.hexdigest(), *map(metadata.version, ("tensorflow", "keras", "ai-edge-litert"))]


def _read(path: Path) -> Program | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(content[32:]).digest() != content[:32]:
        return None
    arrays = safetensors.numpy.load(content[32:])
    model, names = (arrays.pop(name).tobytes() for name in ("model", "weights"))
    return Program(model, tuple(json.loads(names)), [arrays[str(n)] for n in range(len(arrays))])


def _write(path: Path, program: Program) -> None:
    texts = {"model": program.model, "weights": json.dumps(program.weights).encode()}
    arrays = {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
    arrays |= {str(number): carry for number, carry in enumerate(program.first_carry)}
    content = safetensors.numpy.save(arrays)
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in sorted(path.parent.iterdir(), key=lambda x: -x.stat().st_mtime)[_MOST_PROGRAMS:]:
        old.unlink()
    partial = path.with_suffix(f".{secrets.token_hex(4)}")
    partial.write_bytes(hashlib.sha256(content).digest() + content)
    partial.replace(path)
