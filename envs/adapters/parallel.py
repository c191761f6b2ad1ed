"""A PettingZoo `ParallelEnv`, whose agents all move at once."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import pettingzoo

from rlapp.envs.adapters.foreign import with_render_mode
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.envs.adapters.team import UNSEEN, Moved, Team
from rlapp.envs.adapters.team_shim import TeamShim
from rlapp.errors import ContractError, UsageError, did_you_mean


class ParallelTeam(Team):
    takes_turns = False

    def _begin(self, seed: int) -> None:
        result = self._reset_env(seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ContractError("`reset` must return `(observations, infos)`, both by agent.")
        self._observations, self._infos = result

    def _move(self, actions: dict[Any, Any]) -> Moved:
        result = self.env.step(actions)
        if len(result) != 5 or not all(isinstance(part, Mapping) for part in result):
            raise ContractError("`step` must return five dicts, each by agent.")
        self._observations, rewards, terminated, truncated, self._infos = result
        return Moved(rewards, terminated, truncated)

    def observation_of(self, agent: Any) -> Any:
        return self._observations.get(agent, UNSEEN)

    def _info_of(self, agent: Any) -> Mapping[str, Any]:
        return self._infos.get(agent) or {}

    def _next_to_move(self) -> np.ndarray:
        return self._present


def find(name: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A game that comes in both forms is taken as a `ParallelEnv`."""

    def parallel_env(**kwargs: Any) -> Any:
        return pettingzoo.make("parallel", name, **kwargs)

    def aec_env(**kwargs: Any) -> Any:
        return pettingzoo.make("aec", name, **kwargs)

    known = dict.fromkeys(getattr(pettingzoo, "aec_registry", ()), aec_env)
    known |= dict.fromkeys(getattr(pettingzoo, "parallel_registry", ()), parallel_env)
    if name not in known:
        hint = did_you_mean(name, known, "pettingzoo/") or "Use `module:Class`."
        raise UsageError(f"PettingZoo has no environment with the id `{name}`. {hint}")
    return known[name], {}


build = with_render_mode


def shim_of(env: Any, options: ShimOptions) -> gym.Env:
    return TeamShim(ParallelTeam(env, options), options)
