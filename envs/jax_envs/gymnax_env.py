"""gymnax's environments, as `gymnax/NAME` or a subclass of its `Environment`."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment
from gymnax.environments.spaces import gymnax_space_to_gym_space

from rlapp.envs.hosted.view import ViewOptions
from rlapp.envs.jax_envs.pictures import draw_planes, has_planes
from rlapp.envs.jax_envs.task import Moment, Result, Task, with_parameters
from rlapp.envs.jax_envs.task import build as build
from rlapp.envs.jax_envs.view import JaxView
from rlapp.errors import UsageError, did_you_mean

_NO_LIMIT = 2**31 - 2


class _GymnaxTask(Task):
    """Uses `step_env`, which unlike `step` does not reset, and so gives the last observation."""

    def __init__(self, env: Any, defaults: Any, options: ViewOptions) -> None:
        super().__init__(options.name)
        self._env = env
        self._params = params = with_parameters(defaults, options)
        own_limit = getattr(params, "max_steps_in_episode", None)
        self.time_limit = options.time_limit(own_limit and int(own_limit))
        if own_limit is not None:
            self._params = replace(params, max_steps_in_episode=self.time_limit or _NO_LIMIT)
        self.action_space = gymnax_space_to_gym_space(env.action_space(params))
        self.observation_space = gymnax_space_to_gym_space(env.observation_space(params))
        self._is_planes = has_planes(self.observation_space.shape)
        self.metadata = {
            "render_modes": ["rgb_array"] * (self._is_planes or hasattr(env, "render"))
        }
        # Before gymnax 1.0, `is_terminal` told of the time limit too.
        self._mixes_endings = (
            own_limit is not None
            and type(env).is_terminal is not Environment.is_terminal
            and getattr(type(env), "is_terminated", None)
            is getattr(Environment, "is_terminated", None)
        )

    def reset(self, key: jax.Array) -> Moment:
        observation, state = self._env.reset_env(key, self._params)
        return Moment(state, observation)

    def step(self, moment: Moment, action: Any, key: jax.Array) -> Result:
        env, params = self._env, self._params
        observation, state, reward, done, info = env.step_env(key, moment.state, action, params)
        if self._mixes_endings:
            later = replace(params, max_steps_in_episode=params.max_steps_in_episode + 1)
            done &= env.is_terminal(state, later) | ~jnp.asarray(env.is_terminal(state, params))
        has_own_rule = getattr(type(env), "is_truncated", None) is not getattr(
            Environment, "is_truncated", None
        )
        truncated = env.is_truncated(state, params) if has_own_rule else False
        info = {name: value for name, value in info.items() if name != "discount"}
        return Result(Moment(state, observation), reward, done, truncated, info)

    def render(self, moment: Moment, screen: Any) -> tuple[Any, np.ndarray | None]:
        if not hasattr(self._env, "render"):
            return None, draw_planes(np.asarray(moment.observation)) if self._is_planes else None
        from matplotlib import pyplot
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        self._env.render(moment.state, self._params)
        figure = pyplot.gcf()  # What `render` returns differs from one to the next.
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        picture = np.array(canvas.buffer_rgba())
        pyplot.close(figure)
        return None, picture


def find(name: str) -> tuple[type, dict[str, Any]]:
    if name not in (known := gymnax.registered_envs):
        hint = did_you_mean(name, known, "gymnax/") or f"It has: {', '.join(known)}."
        raise UsageError(f"gymnax has no environment `{name}`. {hint}")
    return type(gymnax.make(name)[0]), {}


def view_of(made: Any, options: ViewOptions) -> gym.Env:
    env, defaults = made if isinstance(made, tuple) else (made, made.default_params)
    return JaxView(lambda: _GymnaxTask(env, defaults, options), options)
