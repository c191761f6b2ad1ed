"""Packs a builder for a worker, which never runs the user's script and so lacks what it set up."""

import contextlib
import dataclasses
import pickle
import sys
import warnings
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import UsageError
from rlapp.system.user_imports import import_user_object

_SCRIPT = "__main__:"
NO_WORKERS = "Set `num_workers=0`, or define the environment in a module of its own."


class _PackedCreator:
    """An entry point that is unpickled only if it is used, since that may import anything."""

    def __init__(self, creator: Any) -> None:
        self._pickled = cloudpickle.dumps(creator)

    def unpacked(self) -> Any:
        return pickle.loads(self._pickled)

    def __call__(self, **kwargs: Any) -> gym.Env:
        return self.unpacked()(**kwargs)


def pack(builder: EnvBuilder) -> bytes:
    """The builder, with Gymnasium's registry and whatever it names in the running script."""
    specs = []
    try:
        for spec in list(gym.registry.values()):
            try:
                specs.append(_pack_spec(spec))
            except Exception:
                if builder.env.removeprefix(_SCRIPT) == spec.id:
                    raise
        names = [name for name, _ in builder.wrappers if name.startswith(_SCRIPT)]
        script = {name.removeprefix(_SCRIPT): import_user_object(name) for name in names}
        return cloudpickle.dumps((builder, specs, script))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{builder.name} cannot be sent to a worker: {error}. {NO_WORKERS}"
        ) from error


def unpack(packed: bytes) -> EnvBuilder:
    """In a worker, the builder that `pack` was given."""
    # A module that is imported here registers its ids again.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
    builder, specs, script = pickle.loads(packed)
    vars(sys.modules["__main__"]).update(script)
    for pickled in specs:
        with contextlib.suppress(Exception):  # Most likely it is not an environment of this run.
            spec = pickle.loads(pickled)
            gym.registry[spec.id] = spec
    return builder


def _pack_spec(spec: EnvSpec) -> bytes:
    creator: Any = spec.entry_point or spec.vector_entry_point
    if isinstance(creator, str) and creator.startswith(_SCRIPT):
        creator = import_user_object(creator)
    if callable(creator):
        creator = _PackedCreator(creator)
    single, vector = (creator, None) if spec.entry_point else (None, creator)
    return cloudpickle.dumps(
        dataclasses.replace(spec, entry_point=single, vector_entry_point=vector)
    )
