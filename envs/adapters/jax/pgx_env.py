"""pgx's games, as `pgx/NAME` or a subclass of `pgx.Env`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import jax
import numpy as np
import pgx

from rlapp.envs.adapters.jax.pictures import draw_planes, has_planes
from rlapp.envs.adapters.jax.shim import JaxShim
from rlapp.envs.adapters.jax.task import Moment, Result, Task
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.errors import UsageError, did_you_mean


class _PgxTask(Task):
    def __init__(self, env: Any, name: str) -> None:
        super().__init__(name)
        self._env = env
        self._players = int(env.num_players)
        if self._players > 2:
            raise UsageError(f"{name} has {self._players} players. rlapp trains 1 or 2 players.")
        self.names_turns = self._players == 2
        state = self.shapes_of(env.init)
        seen, is_flags = state.observation, state.observation.dtype == np.bool_
        low, high, dtype = (0, 1, np.bool_) if is_flags else (-np.inf, np.inf, np.float32)
        self.observation_space = gym.spaces.Box(low, high, seen.shape, dtype)
        self.action_space = gym.spaces.Discrete(state.legal_action_mask.shape[0])
        self.masked = not type(env).__module__.startswith("pgx.minatar")  # There, all are legal.
        self.metadata = {
            "players": self._players,
            "render_modes": ["rgb_array"] * (is_flags and has_planes(seen.shape)),
            "render_fps": 2 if self.masked else 10,
        }

    def reset(self, key: jax.Array) -> Moment:
        return Moment(self._env.init(key))

    def step(self, moment: Moment, action: Any, key: jax.Array) -> Result:
        state = self._env.step(moment.state, action, key)
        reward = state.rewards[moment.state.current_player if self._players == 2 else 0]
        return Result(Moment(state), reward, state.terminated, state.truncated, {})

    def observe(self, moment: Moment) -> Any:
        return moment.state.observation

    def action_mask(self, moment: Moment) -> Any:
        return moment.state.legal_action_mask

    def to_play(self, moment: Moment) -> Any:
        return moment.state.current_player

    def symmetries(self) -> Sequence[Any]:
        from rlapp.envs.compiled.symmetries import mirrored_columns, turned_compass, turned_square

        known = dict.fromkeys(("pgx.go", "pgx.othello", "pgx.tic_tac_toe"), turned_square)
        known |= {"pgx.connect_four": mirrored_columns, "pgx.play2048": turned_compass}
        find = known.get(type(self._env).__module__)
        spaces: Any = (self.observation_space, self.action_space)
        return find(spaces[0].shape, int(spaces[1].n)) if find else ()

    def render(self, moment: Moment, screen: Any) -> tuple[Any, np.ndarray | None]:
        if not self.metadata["render_modes"]:
            return None, None
        # Always from one side, so that the colours do not change places with each move.
        return None, draw_planes(np.asarray(self._env._observe(moment.state, np.int32(0))))


def find(name: str) -> tuple[type, dict[str, Any]]:
    if name not in (known := pgx.available_envs()):
        hint = did_you_mean(name, known, "pgx/") or f"It has: {', '.join(known)}."
        raise UsageError(f"pgx has no game `{name}`. {hint}")
    return type(pgx.make(name)), {"size": 9} if name == "go_9x9" else {}


def shim_of(env: Any, options: ShimOptions) -> gym.Env:
    return JaxShim(lambda: _PgxTask(env, options.name), options)
