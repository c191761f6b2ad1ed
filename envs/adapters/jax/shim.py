"""A JAX task as a `gymnasium.Env`, to evaluate, film and check it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlapp.envs.adapters.jax.task import Moment, Task, dtype_of
from rlapp.envs.adapters.shim import PureShim, ShimOptions
from rlapp.spaces.description import MASK, TO_PLAY, Layout

_LAPACK = re.compile(r"= (lu|cholesky|eigh?|svd|qr|geqrf|schur|hessenberg|tri\w+_solve)\b")


class _Functions:
    """Compiled once for all the shims of a task. Keys are split as Gymnasium's own wrapper does."""

    def __init__(self, task: Task) -> None:
        self.task = task
        assert task.structure
        self.reset, self.step = jax.jit(self._reset), jax.jit(self._step)

    def _reset(self, seed: jax.Array) -> Any:
        key, rest = jax.random.split(jax.random.PRNGKey(seed))
        moment = self.task.first(key)
        return rest, moment, self._seen(moment, {})

    def _step(self, rest: jax.Array, moment: Moment, action: Any) -> Any:
        key, rest = jax.random.split(rest)
        moment, *signals, info = self.task.next(moment, action, key)
        return rest, moment, self._seen(moment, info), jnp.array(signals, jnp.float32)

    def _seen(self, moment: Moment, info: Any) -> Any:
        mask = {MASK: self.task.action_mask(moment)} if self.task.masked else {}
        turn = {TO_PLAY: self.task.to_play(moment)} if self.task.names_turns else {}
        return self.task.observe(moment), info | mask | turn


class JaxShim(PureShim):
    def __init__(self, make_task: Callable[[], Task], options: ShimOptions) -> None:
        self._functions: _Functions = options.shared(lambda: _Functions(make_task()))
        self._task = task = self._functions.task
        super().__init__(task, task.metadata, options, task.time_limit)
        self._actions = Layout(task.action_space, "action")
        self._screen: Any = None

    def compiled(self) -> Any:
        from rlapp.envs.adapters.jax.in_tensorflow import InTensorFlow

        return InTensorFlow(self._task)

    def calls_outside_xla(self) -> list[str]:
        """The names of the functions in it that JAX runs by LAPACK or by Python."""
        layout, task = self._actions, self._task
        action = layout.nest([np.zeros(leaf.shape, dtype_of(leaf)) for leaf in layout.leaves])
        trace = jax.make_jaxpr(lambda key: task.next(task.first(key), action, key))
        return sorted(set(_calls_outside_xla(trace(jax.random.PRNGKey(0)).jaxpr)))

    def state_leaves(self) -> list[np.ndarray]:
        return [np.asarray(leaf) for leaf in jax.tree.leaves(self._moment)]

    def render(self) -> Any:
        screen = self._task.open_screen() if self._screen is None else self._screen
        self._screen, picture = self._task.render(self._moment, screen)
        return picture

    def close(self) -> None:
        if self._screen is not None:
            screen, self._screen = self._screen, None
            self._task.close_screen(screen)

    def _begin(self, seed: int) -> tuple[Any, dict[str, Any]]:
        self._key, self._moment, seen = self._functions.reset(np.uint32(seed % 2**32))
        return jax.tree.map(np.asarray, seen)

    def _advance(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        layout = self._actions
        parts = zip(layout.leaves, layout.flatten(action), strict=True)
        action = layout.nest([np.asarray(part, dtype_of(leaf)) for leaf, part in parts])
        self._key, self._moment, seen, signals = self._functions.step(
            self._key, self._moment, action
        )
        observation, info = jax.tree.map(np.asarray, seen)
        reward, terminated, truncated = np.asarray(signals).tolist()
        return observation, reward, bool(terminated), bool(truncated), info


def _calls_outside_xla(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        if equation.primitive.name.endswith(("callback", "debug_print", "ffi_call")):
            yield f"`{equation.primitive.name}`"
        for value in jax.tree.leaves(list(equation.params.values())):
            inner: Any = getattr(value, "jaxpr", value)
            if not hasattr(inner, "eqns"):
                continue
            name, _, file = inner.debug_info.func_src_info.partition(" at ")
            calls_lapack = "linalg.py" in file and _LAPACK.search(str(inner))
            yield from (
                [f"`linalg.{name.strip('_')}`"] if calls_lapack else _calls_outside_xla(inner)
            )
