"""A `CompiledEnv` as a `gymnasium.Env`, to evaluate, film and check it."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.tensorflow_private import without_graph_optimizer
from rlapp.envs.adapters.shim import PureShim, ShimOptions
from rlapp.envs.compiled.batch import KEY, CompiledBatch
from rlapp.envs.compiled.environment import CompiledEnv, defines
from rlapp.envs.compiled.refusals import require_compilable
from rlapp.envs.compiled.rules import Rules
from rlapp.envs.faults import require_space
from rlapp.spaces.description import MASK, TO_PLAY, EnvDescription


class _Functions:
    """Traced on first use, and shared by the shims of one environment. Each takes flat arrays."""

    def __init__(self, env: CompiledEnv, name: str) -> None:
        observations, actions = (
            require_space(env, x, name) for x in ("observation_space", "action_space")
        )
        players = env.metadata.get("players", 1)
        masked, names_turns = defines(env, "action_mask"), players == 2 and defines(env, "to_play")
        description = EnvDescription(
            observations, actions, masked, players, names_turns=names_turns
        )
        self.rules = Rules(env, description, name)

    @cached_property
    def structure(self) -> Any:
        """Of a `Step`, for one environment."""
        batch = CompiledBatch(self.rules, 1, None)
        require_compilable(batch, xla=False)
        return batch.trial.structured_outputs[0]

    @cached_property
    def reset(self) -> Any:
        def reset(key: tf.Tensor) -> Any:
            state = self.rules.reset(key, 1)
            return tf.nest.flatten(state), self._seen(state)

        assert self.structure
        return traced(reset, xla=False).get_concrete_function(KEY)

    @cached_property
    def step(self) -> Any:
        leaves, nest = self.rules.description.actions.leaves, self.structure.state

        def step(key: tf.Tensor, *arrays: tf.Tensor) -> Any:
            action = {leaf.name: array for leaf, array in zip(leaves, arrays, strict=False)}
            state = tf.nest.pack_sequence_as(nest, arrays[len(leaves) :])
            state, *signals, info = self.rules.step(state, action, key)
            numbers = [tf.cast(x, tf.float32) for x in (*signals, *(info or {}).values())]
            return tf.nest.flatten(state), self._seen(state), tf.concat(numbers, 0)

        actions = [tf.TensorSpec([1, *leaf.shape], leaf.action_dtype) for leaf in leaves]
        state = [tf.TensorSpec(x.shape, x.dtype) for x in tf.nest.flatten(nest)]
        return traced(step, xla=False).get_concrete_function(KEY, *actions, *state)

    def _seen(self, state: Any) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """The observation's leaves, and what goes into `info`."""
        arrays = self.rules.observe(state)
        info = {MASK: arrays.pop(MASK)} if self.rules.description.masked else {}
        if self.rules.description.names_turns:
            info[TO_PLAY] = self.rules.env.to_play(state)
        return [*arrays.values()], info


class TensorFlowShim(PureShim):
    def __init__(self, env: CompiledEnv, options: ShimOptions) -> None:
        self._functions = functions = options.shared(lambda: _Functions(env, options.name))
        self._description = self.declared = description = functions.rules.description
        metadata = {**env.metadata, "render_modes": ["rgb_array"] * defines(env, "render")}
        super().__init__(description, metadata, options, env.max_episode_steps)

    def compiled(self) -> CompiledEnv:
        return self._functions.rules.env

    def state_leaves(self) -> list[np.ndarray]:
        return _first_rows(self._state)

    def render(self) -> Any:
        nest = tf.nest.pack_sequence_as(self._functions.structure.state, self._state)
        return self.compiled().render(_first_rows(nest))

    def _begin(self, seed: int) -> tuple[Any, dict[str, Any]]:
        self._keys = np.random.default_rng(seed).integers(2**62, size=2)
        self._state, observation = self._call(self._functions.reset)
        return self._unbatched(observation)

    def _advance(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        layout, functions = self._description.actions, self._functions
        parts = zip(layout.leaves, layout.flatten(action), strict=True)
        arrays = [np.asarray(part, leaf.action_dtype)[None] for leaf, part in parts]
        self._state, arrays, numbers = self._call(functions.step, *arrays, *self._state)
        reward, terminated, truncated, success, *values = numbers.numpy().tolist()
        observation, info = self._unbatched(arrays)
        info |= zip(functions.structure.info, values, strict=True)
        if not np.isnan(success):
            info["success"] = success
        return observation, reward, bool(terminated), bool(truncated), info

    def _call(self, function: Any, *arrays: Any) -> Any:
        self._keys = self._keys + np.array([0, 1])
        with tf.device("/CPU:0"), without_graph_optimizer():
            return function(*map(tf.convert_to_tensor, (self._keys, *arrays)))

    def _unbatched(self, seen: Any) -> tuple[Any, dict[str, Any]]:
        layout, (rows, info) = self._description.observations, _first_rows(seen)
        parts = [row.astype(x.space.dtype) for x, row in zip(layout.leaves, rows, strict=True)]
        return layout.nest(parts), info


def _first_rows(nest: Any) -> Any:
    return tf.nest.map_structure(lambda x: x.numpy()[0], nest)


def shim_of(env: CompiledEnv, options: ShimOptions) -> gym.Env:
    return TensorFlowShim(env, options)
