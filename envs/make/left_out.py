"""Leaves out the keys of a Dict observation that have no fixed size, and notes what they held.

Networks cannot take them. That loses nothing only as long as they never change.
"""

import functools
import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlapp.envs.adapters.wrappers import is_usable, layers_of, usable_part
from rlapp.spaces.sequences import with_padding

SEEN = "left_out_values"  # The attribute in which an instance holds its `Values`.
Values = dict[str, list[str]]  # For each part, the digests of its first value and of any other.
_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")


class LeftOut:
    def __init__(self, space: gym.Space) -> None:
        self._paths = dict(_unusable_keys(space, ()))
        self._latest: dict[str, str] = {}
        self.values: Values = {name: [] for name in self._paths}

    def note(self, observation: Any, is_batch: bool = False) -> None:
        for name, path in self._paths.items():
            part = observation
            for key in path:
                part = part.get(key) if isinstance(part, Mapping) else None
            # A vector holds a tuple of its rows' values.
            for row in part if is_batch and isinstance(part, tuple | list) else [part]:
                if (text := _spelt(row)) != self._latest.get(name):
                    self._latest[name] = text
                    digest = hashlib.blake2b(ascii(text).encode(), digest_size=8).hexdigest()
                    self.values[name][:] = list(dict.fromkeys([*self.values[name], digest]))[:2]


class FixedSizeKeys(gym.ObservationWrapper):
    """Declares only the keys that have a fixed size."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._left_out = LeftOut(env.observation_space)
        self.left_out_values = self._left_out.values
        self.observation_space = usable_part(env.observation_space)

    def observation(self, observation: Any) -> Any:
        self._left_out.note(observation)
        return observation


def with_fixed_size_keys(env: gym.Env) -> gym.Env:
    return FixedSizeKeys(env) if _has_parts_to_leave_out(env.observation_space) else env


def watch_batch(env: Any, padding: tuple[int, str | None]) -> None:
    """A vector or a team gets the attribute too. Its adapter does the leaving out."""
    is_vector = isinstance(env, gym.vector.VectorEnv)
    if is_vector:
        space: Any = getattr(env, "single_observation_space", None)
    else:
        space = with_padding(env.observation_space(env.possible_agents[0]), *padding)
    if not _has_parts_to_leave_out(space):
        return
    left_out = LeftOut(space)

    def watched(method: Any) -> Any:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            for each in [result[0]] if is_vector else result[0].values():
                left_out.note(each, is_batch=is_vector)
            return result

        return call

    env.reset, env.step = watched(env.reset), watched(env.step)
    env.left_out_values = left_out.values


def values_in(env: gym.Env) -> Values:
    return merged(inspect.getattr_static(layer, SEEN, {}) for layer in layers_of(env))


def merged(several: Iterable[Values]) -> Values:
    whole: Values = {}
    for values in several:
        for name, digests in values.items():
            whole[name] = list(dict.fromkeys([*whole.get(name, ()), *digests]))[:2]
    return whole


def why_not_left_out(env_name: str, values: Values) -> str | None:
    changing = [name for name, digests in values.items() if len(digests) > 1]
    if not changing:
        return None
    return (
        f"In {env_name}, {changing[0]} changes, and the agent cannot see it, as networks need a "
        "fixed size. Encode it as a `Discrete` or a `Box`. If the agent does not need it, take it "
        "out of the observation, as the wrapper `FilterObservation` does."
    )


def _has_parts_to_leave_out(space: Any) -> bool:
    """If no key is usable, it stays as it is, to be refused by name."""
    return isinstance(space, spaces.Dict) and not is_usable(space) and bool(usable_part(space))


def _unusable_keys(space: gym.Space, path: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _unusable_keys(child, (*path, key))
    elif not is_usable(space):
        name = ".".join(["observation", *map(str, path)])
        yield f"`{name}` (a {type(space).__name__})", path


def _spelt(value: Any) -> str:
    """Equal for equal values, in any process."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping | Set):
        value = sorted(map(_spelt, value.items() if isinstance(value, Mapping) else value))
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_spelt, value))}]"
    if isinstance(value, str):
        return repr(str(value))
    # What a space of the user's own holds may be of any class.
    is_described = type(value).__repr__ is not object.__repr__
    return _ADDRESS.sub("", repr(value if is_described else getattr(value, "__dict__", value)))
