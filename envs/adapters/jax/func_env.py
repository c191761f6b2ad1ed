"""Gymnasium's `FuncEnv`, alone or inside its `FunctionalJaxEnv`."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv
from gymnasium.experimental.functional import FuncEnv

from rlapp.envs.adapters.jax import task
from rlapp.envs.adapters.jax.shim import JaxShim
from rlapp.envs.adapters.jax.task import Moment, Result, Task, with_parameters
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.envs.faults import require_space
from rlapp.errors import EnvError

logger = logging.getLogger(__name__)


class _FuncTask(Task):
    def __init__(self, env: FuncEnv, metadata: dict[str, Any], options: ShimOptions) -> None:
        super().__init__(options.name)
        self.observation_space = require_space(env, "observation_space", self.name)
        self.action_space = require_space(env, "action_space", self.name)
        draws = type(env).render_image is not FuncEnv.render_image
        self.metadata = {**metadata, "render_modes": ["rgb_array"] * draws}
        self._env: Any = env
        # Gymnasium passes none, and relies on each method's default. Not every method has one.
        defaults = env.get_default_params()
        is_needed = options.parameters or (defaults is not None and not metadata.get("jax"))
        self._params = {"params": with_parameters(defaults, options)} if is_needed else {}

    def reset(self, key: jax.Array) -> Moment:
        state = self._env.initial(key, **self._params)
        return Moment(state, self._env.observation(state, key, **self._params))

    def step(self, moment: Moment, action: Any, key: jax.Array) -> Result:
        env, params = self._env, self._params
        state = env.transition(moment.state, action, key, **params)
        return Result(
            Moment(state, env.observation(state, key, **params)),
            env.reward(moment.state, action, state, key, **params),
            env.terminal(state, key, **params),
            False,
            env.transition_info(moment.state, action, state, **params),
        )

    def open_screen(self) -> Any:
        is_defined = type(self._env).render_init is not FuncEnv.render_init
        return self._env.render_init() if is_defined else None

    def render(self, moment: Moment, screen: Any) -> tuple[Any, np.ndarray | None]:
        return self._env.render_image(moment.state, screen, **self._params)

    def close_screen(self, screen: Any) -> None:
        if type(self._env).render_close is not FuncEnv.render_close:
            self._env.render_close(screen)


def build(
    creator: Callable[..., Any], kwargs: dict[str, Any], options: ShimOptions, num_envs: int
) -> tuple[Any, ShimOptions]:
    if isinstance(creator, type) and issubclass(creator, FunctionalJaxEnv):
        return creator(**kwargs), options
    return task.build(creator, kwargs, options, num_envs)


def shim_of(env: Any, options: ShimOptions) -> gym.Env:
    if isinstance(env, FuncEnv):
        return JaxShim(lambda: _FuncTask(env, getattr(env, "metadata", {}), options), options)
    # This one is a Gymnasium environment already, and stays one unless it is only its functions.
    own = [x for x in ("reset", "step") if getattr(type(env), x) != getattr(FunctionalJaxEnv, x)]
    if own:
        _say_why(f"{options.name} is not compiled, as its class has a `{own[0]}` of its own.")
    if own or options.is_wrapped:
        return env
    try:
        metadata = {**env.metadata, "jax": True}
        shim = JaxShim(lambda: _FuncTask(env.func_env, metadata, options), options)
    except EnvError as error:
        _say_why(f"{error}\nIt is stepped from Python instead.")
        return env
    env.close()
    return shim


@cache
def _say_why(text: str) -> None:
    logger.warning("%s", text)
