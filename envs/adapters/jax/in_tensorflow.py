"""A JAX task as a `CompiledEnv`: its XLA code becomes a part of TensorFlow's."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import tensorflow as tf
from jax.experimental import jax2tf

from rlapp.core.compilation import traced
from rlapp.core.metrics.info_numbers import success_in
from rlapp.core.records import Nest
from rlapp.envs.adapters.jax.task import Moment, Task, dtype_of
from rlapp.envs.compiled.environment import CompiledEnv, Step
from rlapp.spaces.description import Layout

# TensorFlow's XLA cannot read JAX's stack frames, and warns of each.
jax.config.update("jax_traceback_in_locations_limit", 0)


class InTensorFlow(CompiledEnv):
    """A state is the list of a moment's arrays."""

    def __init__(self, task: Task) -> None:
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.metadata = task.metadata
        self._task = task
        self._tree = jax.tree.structure(task.structure)
        paths = [path for path, _ in jax.tree_util.tree_leaves_with_path(task.structure)]
        self.state_names = [jax.tree_util.keystr(x, simple=True, separator="/") for x in paths]
        self._actions = Layout(task.action_space, "action")
        self._resets: dict[int, Any] = {}
        self._step = _converted(self._step_all)
        self._observe = _converted(lambda state: jax.vmap(task.observe)(self._moments(state)))
        self._mask = _converted(lambda state: jax.vmap(task.action_mask)(self._moments(state)))
        self._mover = _converted(lambda state: jax.vmap(task.to_play)(self._moments(state)))

    def reset(self, key: tf.Tensor, count: int) -> Nest:
        def reset_all(words: jax.Array) -> list[jax.Array]:
            keys = jax.random.split(jax.random.fold_in(words[:2], words[2]), count)
            return jax.tree.leaves(jax.vmap(self._task.first)(keys))

        if count not in self._resets:
            self._resets[count] = _converted(reset_all)
        return self._resets[count](tf.reshape(tf.bitcast(key, tf.uint32), [4]))

    def step(self, state: Nest, action: Nest, key: tf.Tensor) -> Step:
        parts = zip(self._actions.leaves, self._actions.flatten(action), strict=True)
        arrays = [tf.cast(part, dtype_of(leaf)) for leaf, part in parts]
        after, reward, terminated, truncated, info = self._step(
            state, arrays, tf.cast(key, tf.uint32)
        )
        return Step(after, reward, terminated, truncated, success_in(info), info)

    def observe(self, state: Nest) -> Nest:
        return self._observe(state)

    def action_mask(self, state: Nest) -> tf.Tensor | None:
        return self._mask(state) if self._task.masked else None

    def to_play(self, state: Nest) -> tf.Tensor | None:
        return self._mover(state) if self._task.names_turns else None

    def symmetries(self) -> Sequence[Any]:
        return self._task.symmetries()

    def _moments(self, state: list[jax.Array]) -> Moment:
        return jax.tree.unflatten(self._tree, state)

    def _step_all(self, state: list[jax.Array], action: list[jax.Array], key: jax.Array) -> Any:
        # `key` is random, and JAX's keys need only differ. Splitting would cost a loop each step.
        rows = jnp.arange(len(action[0]), dtype=jnp.uint32)
        keys = key + rows[:, None] * jnp.array([0, 1], jnp.uint32)
        moments, *rest = jax.vmap(self._task.next)(
            self._moments(state), self._actions.nest(action), keys
        )
        return jax.tree.leaves(moments), *rest


def _converted(function: Callable[..., Any]) -> Any:
    """For either device, as JAX itself sees no GPU."""
    convert = jax2tf.convert(
        function, with_gradient=False, native_serialization_platforms=("cpu", "cuda")
    )
    return traced(convert, xla=True)
