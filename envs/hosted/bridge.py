"""A pool of Gymnasium environments as TensorFlow ops, for the collector's graph loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.records import Outcome, Tensors
from rlapp.envs.hosted.pool import EnvPool


class HostedEnv:
    """Its state and randomness live in the pool, so TensorFlow's share of both is empty."""

    compiled = False

    def __init__(self, pool: EnvPool, before_step: Callable[[], None] = lambda: None) -> None:
        """`before_step` may raise, to abandon the rollout."""
        self.pool = pool
        self.description = pool.description
        self.num_envs = pool.num_envs
        # TensorFlow wraps what a host call raises in an error of its own, so it is kept here.
        self.failure: BaseException | None = None
        self._before_step = before_step
        self._fields = self.description.observation_fields

    def reset(self, key: tf.Tensor) -> Tensors:
        return {}

    def draw(self, key: tf.Tensor, steps: int) -> Tensors:
        return {}

    def observe(self, state: Tensors) -> Tensors:
        results = [((self.num_envs, *shape), dtype) for shape, dtype in self._fields.values()]
        arrays = self._on_host(self._start_rollout, [], results)
        return dict(zip(self._fields, arrays, strict=True))

    def step(self, state: Tensors, action: Tensors, drawn: Tensors) -> tuple[Tensors, Outcome]:
        results = [((2, self.num_envs, *shape), dtype) for shape, dtype in self._fields.values()]
        actions = [action[leaf.name] for leaf in self.description.actions.leaves]
        *pairs, signals = self._on_host(self._step, actions, [*results, ((4, self.num_envs), "f4")])
        observation, final = (
            dict(zip(self._fields, arrays, strict=True))
            for arrays in zip(*map(tf.unstack, pairs), strict=True)
        )
        reward, terminated, truncated, success = tf.unstack(signals)
        terminated, truncated = tf.cast(terminated, tf.bool), tf.cast(truncated, tf.bool)
        return state, Outcome(observation, final, reward, terminated, truncated, success)

    def _start_rollout(self) -> list[np.ndarray]:
        self.pool.mark()
        return self.pool.observe()

    def _step(self, *actions: np.ndarray) -> list[np.ndarray]:
        """Stacks what it can, as TensorFlow takes about 10 microseconds to accept each array."""
        self._before_step()
        arrays, count = self.pool.step(actions), len(self._fields)
        pairs = [np.array((arrays[field], arrays[count + field])) for field in range(count)]
        return [*pairs, np.array(arrays[2 * count :], np.float32)]

    def _on_host(
        self,
        function: Callable[..., list[np.ndarray]],
        inputs: list[tf.Tensor],
        results: list[tuple[tuple[int, ...], Any]],
    ) -> list[tf.Tensor]:
        def guarded(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                return function(*arrays)
            except BaseException as error:
                self.failure = error
                raise StopIteration from None  # The one exception that TensorFlow does not log.

        dtypes = [tf.as_dtype(np.dtype(dtype)) for _, dtype in results]
        outputs = tf.nest.flatten(tf.numpy_function(guarded, inputs, dtypes))
        for output, (shape, _) in zip(outputs, results, strict=True):
            output.set_shape(shape)
        return outputs
