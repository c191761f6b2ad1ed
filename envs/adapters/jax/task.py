"""What the kinds of JAX environment have in common: pure functions of one environment's state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from rlapp.envs.adapters.foreign import named_parameters
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.envs.faults import CompileError
from rlapp.errors import UsageError
from rlapp.spaces.description import Layout
from rlapp.system.tracebacks import user_traceback


class Moment(NamedTuple):
    state: Any  # The library's own, which is any pytree.
    observation: Any = ()  # Unless `Task.observe` finds it in the state.


class Result(NamedTuple):
    moment: Moment
    reward: Any
    terminated: Any
    truncated: Any
    info: Mapping[str, Any]


class Task(ABC):
    observation_space: gym.Space
    action_space: gym.Space
    metadata: dict[str, Any]
    masked = names_turns = False
    time_limit: int | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def reset(self, key: jax.Array) -> Moment: ...

    @abstractmethod
    def step(self, moment: Moment, action: Any, key: jax.Array) -> Result: ...

    def observe(self, moment: Moment) -> Any:
        return moment.observation

    def action_mask(self, moment: Moment) -> Any:
        return None

    def to_play(self, moment: Moment) -> Any:
        return None

    def symmetries(self) -> Sequence[Any]:
        return ()

    def open_screen(self) -> Any:
        """What `render` keeps between frames."""
        return None

    def render(self, moment: Moment, screen: Any) -> tuple[Any, np.ndarray | None]:
        return screen, None

    def close_screen(self, screen: Any) -> None:
        return

    def first(self, key: jax.Array) -> Moment:
        """`reset`, in the dtypes and shapes that `step` leads to, as a loop needs them."""
        return self._conform(self.reset(key))

    def next(self, moment: Moment, action: Any, key: jax.Array) -> Result:
        """`step`, with only the single numbers of its `info`, by their dotted names."""
        after, reward, terminated, truncated, info = self.step(moment, action, key)
        numbers = {
            jax.tree_util.keystr(path, simple=True, separator="."): jnp.float32(value)
            for path, value in jax.tree_util.tree_leaves_with_path(info)
            if isinstance(value, jax.Array | int | float) and jnp.ndim(value) == 0
        }
        terminated, truncated = (jnp.reshape(jnp.bool_(x), ()) for x in (terminated, truncated))
        reward = jnp.reshape(jnp.float32(reward), ())
        return Result(self._conform(after), reward, terminated, truncated, numbers)

    @cached_property
    def structure(self) -> Moment:
        """The dtype and shape of each part of a moment. Raises if the task cannot be traced."""
        layout = Layout(self.action_space, "action")
        action = layout.nest([jnp.zeros(leaf.shape, dtype_of(leaf)) for leaf in layout.leaves])

        def widest(key: jax.Array) -> Moment:
            first = jax.tree.map(jnp.asarray, self.reset(key))
            return jax.tree.map(_widest, first, self.step(first, action, key).moment)

        return self.shapes_of(widest)

    def shapes_of(self, function: Callable[[jax.Array], Any]) -> Any:
        """What a function of a key returns, without running it."""
        try:
            return jax.eval_shape(function, jax.random.PRNGKey(0))
        except Exception as error:
            summary = user_traceback(error).partition("\nThe error occurred while")[0]
            raise CompileError(
                f"{self.name} cannot be compiled, as JAX cannot trace it. Use `jax.numpy` and "
                f"`jax.lax` in place of NumPy and Python's `if`.\n{summary}"
            ) from error

    def _conform(self, moment: Moment) -> Moment:
        return jax.tree.map(
            lambda x, like: jnp.broadcast_to(jnp.asarray(x, like.dtype), like.shape),
            moment,
            self.structure,
        )


def dtype_of(leaf: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(leaf.space.dtype)


def build(
    creator: Callable[..., Any], kwargs: dict[str, Any], options: ShimOptions, num_envs: int
) -> tuple[Any, ShimOptions]:
    """Arguments that the constructor does not name are left for the environment's parameters."""
    own = {key: kwargs.pop(key) for key in named_parameters(creator) if key in kwargs}
    return creator(**own), replace(options, parameters=kwargs)


def with_parameters(defaults: Any, options: ShimOptions) -> Any:
    """The dataclass of an environment's parameters, with the user's values."""
    known = list(getattr(defaults, "__dataclass_fields__", ()))
    if unknown := sorted(set(options.parameters) - set(known)):
        raise UsageError(
            f"{options.name} takes no keyword argument `{unknown[0]}`. "
            f"Its parameters are: {', '.join(known) or 'none'}."
        )
    return replace(defaults, **options.parameters) if options.parameters else defaults


def _widest(first: jax.Array, later: Any) -> jax.Array:
    later = jnp.asarray(later)
    shape = jnp.broadcast_shapes(first.shape, later.shape)
    return jnp.zeros(shape, jnp.promote_types(first.dtype, later.dtype))
