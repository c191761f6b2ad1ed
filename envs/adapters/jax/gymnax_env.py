"""gymnax's environments, as `gymnax/NAME` or a subclass of its `Environment`, wrapped or not."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import gymnasium as gym
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment
from gymnax.environments.spaces import gymnax_space_to_gym_space

from rlapp.envs.adapters.foreign import gymnax_inside
from rlapp.envs.adapters.jax.pictures import draw_planes, has_planes
from rlapp.envs.adapters.jax.shim import JaxShim
from rlapp.envs.adapters.jax.task import Moment, Result, Task, with_parameters
from rlapp.envs.adapters.jax.task import build as build
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.errors import UsageError, did_you_mean

_NO_LIMIT = 2**31 - 2
_ENDING_KEYS = ("terminated", "truncated", "final_observation")  # What `step` adds to `info`.


class _GymnaxTask(Task):
    """Uses `step_env`, which unlike `step` does not reset, and so gives the last observation."""

    def __init__(self, outermost: Any, defaults: Any, options: ShimOptions) -> None:
        super().__init__(options.name)
        self._env = env = reduce(getattr, gymnax_inside(outermost), outermost)
        self._params = params = with_parameters(defaults, options)
        own_limit = getattr(params, "max_steps_in_episode", None)
        self.time_limit = options.time_limit(own_limit and int(own_limit))
        if own_limit is not None:
            self._params = replace(params, max_steps_in_episode=self.time_limit or _NO_LIMIT)
        self.action_space = gymnax_space_to_gym_space(outermost.action_space(params))
        self.observation_space = gymnax_space_to_gym_space(outermost.observation_space(params))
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
        return self._step_env(key, moment.state, action, self._params)

    def _step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> Result:
        env = self._env
        observation, state, reward, done, info = env.step_env(key, state, action, params)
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


class _WrappedTask(_GymnaxTask):
    """A wrapper changes `reset` and `step`. The `step` inside it gives way to one with no reset."""

    def __init__(self, wrapper: Any, defaults: Any, options: ShimOptions) -> None:
        super().__init__(wrapper, defaults, options)
        self._wrapper = _with_attribute(
            wrapper, [*gymnax_inside(wrapper), "step"], self._inner_step
        )

    def reset(self, key: jax.Array) -> Moment:
        observation, state = self._wrapper.reset(key, self._params)
        return Moment(state, observation)

    def step(self, moment: Moment, action: Any, key: jax.Array) -> Result:
        results = self._wrapper.step(key, moment.state, action, self._params)
        observation, state, reward, *ends, info = results
        if len(ends) == 1:  # `done`, as before gymnax 1.0.
            is_cut = jnp.logical_and(
                info.get("truncated", False), ~jnp.bool_(info.get("terminated", False))
            )
            ends = [jnp.logical_and(ends[0], ~is_cut), is_cut]
        info = {name: x for name, x in info.items() if name not in _ENDING_KEYS}
        return Result(Moment(state, observation), reward, ends[0], ends[1], info)

    def render(self, moment: Moment, screen: Any) -> tuple[Any, np.ndarray | None]:
        state = moment.state
        while hasattr(state, "env_state"):  # As gymnax's wrappers call the state that they wrap.
            state = state.env_state
        return super().render(moment._replace(state=state), screen)

    def _inner_step(self, key: jax.Array, state: Any, action: Any, params: Any = None) -> Any:
        params = self._params if params is None else params
        (state, seen), reward, terminated, truncated, info = self._step_env(
            key, state, action, params
        )
        if hasattr(params, "max_steps_in_episode") and hasattr(state, "time"):
            truncated |= state.time >= params.max_steps_in_episode
        ends = [jnp.bool_(terminated), jnp.bool_(truncated)]
        info = {**info, **dict(zip(_ENDING_KEYS, [*ends, seen], strict=True))}
        is_current = hasattr(Environment, "is_truncated")
        return seen, state, reward, *(ends if is_current else [ends[0] | ends[1]]), info


def _with_attribute(owner: Any, path: Sequence[str], value: Any) -> Any:
    """A copy of `owner`, and of each object on the `path`. `copy.copy` fails on a wrapper."""
    copied = object.__new__(type(owner))
    name, *rest = path
    value = _with_attribute(getattr(owner, name), rest, value) if rest else value
    vars(copied).update(vars(owner), **{name: value})
    return copied


def find(name: str) -> tuple[type, dict[str, Any]]:
    if name not in (known := gymnax.registered_envs):
        hint = did_you_mean(name, known, "gymnax/") or f"It has: {', '.join(known)}."
        raise UsageError(f"gymnax has no environment `{name}`. {hint}")
    return type(gymnax.make(name)[0]), {}


def shim_of(made: Any, options: ShimOptions) -> gym.Env:
    env, defaults = made if isinstance(made, tuple) else (made, made.default_params)
    kind = _GymnaxTask if isinstance(env, Environment) else _WrappedTask
    return JaxShim(lambda: kind(env, defaults, options), options)
