"""Finds rlapp's compiled copy of a Gymnasium environment, where it is the very same task."""

import dataclasses
import math
from typing import Any

import gymnasium

from rlapp.envs import games
from rlapp.envs.adapters.shim import NO_TIME_LIMIT
from rlapp.envs.compiled.acrobot import Acrobot
from rlapp.envs.compiled.batch import CompiledBatch
from rlapp.envs.compiled.cartpole import CartPole
from rlapp.envs.compiled.catch import Catch
from rlapp.envs.compiled.connect4 import Connect4
from rlapp.envs.compiled.environment import defines
from rlapp.envs.compiled.mountain_car import MountainCar
from rlapp.envs.compiled.mountain_car_continuous import MountainCarContinuous
from rlapp.envs.compiled.pendulum import Pendulum
from rlapp.envs.compiled.published import is_as_published
from rlapp.envs.compiled.rules import Rules
from rlapp.envs.compiled.tictactoe import TicTacToe
from rlapp.spaces.description import EnvDescription

# Each is a dataclass whose fields are the env kwargs that it implements. Its `entry_point` is the
# Gymnasium class that it repeats. A state is one array: in a compiled loop each further one costs.
_COPIES: dict[str, Any] = {
    "Acrobot-v1": Acrobot,
    "CartPole-v1": CartPole,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
    "Pendulum-v1": Pendulum,
    "rlapp/Catch-v0": Catch,
    "rlapp/Connect4-v0": Connect4,
    "rlapp/TicTacToe-v0": TicTacToe,
}


def find_builtin_copy(
    env_id: str, env_kwargs: dict[str, Any], num_envs: int
) -> CompiledBatch | None:
    """The copy of `gymnasium.make(env_id, **env_kwargs)`, or None.

    Values that a copy cannot take also give None, so that the real environment judges them.
    """
    # Any other `module:` prefix runs the user's code, which may change what the id means.
    env_id = env_id.removeprefix(f"{games.__name__}:")
    rules, spec = _COPIES.get(env_id), gymnasium.registry.get(env_id)
    if rules is None or spec is None:
        return None
    if spec.entry_point != rules.entry_point or spec.additional_wrappers:
        return None

    kwargs = {**spec.kwargs, **env_kwargs}
    time_limit = kwargs.pop("max_episode_steps", None)
    if time_limit is None:
        time_limit = spec.max_episode_steps
    elif time_limit == NO_TIME_LIMIT:
        time_limit = None
    if time_limit is not None and not (isinstance(time_limit, int) and 0 < time_limit < 2**63):
        return None
    implemented = {field.name for field in dataclasses.fields(rules)}
    if not all(name in implemented and _is_finite(value) for name, value in kwargs.items()):
        return None

    if not is_as_published(rules.entry_point):
        return None

    copy = rules(**kwargs)
    with gymnasium.make(spec, **kwargs) as real:
        masked, players = defines(copy, "action_mask"), real.metadata.get("players", 1)
        description = EnvDescription(real.observation_space, real.action_space, masked, players)
    batch = CompiledBatch(Rules(copy, description, env_id), num_envs, time_limit)
    batch.may_hide_state = False
    return batch


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
