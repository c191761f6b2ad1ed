"""An agent's `act` as a function of flat arrays, which TensorFlow runs or LiteRT is given."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from rlapp.core.actions import action_spec, continuous_scale, continuous_to_env, to_env
from rlapp.core.agent import Agent
from rlapp.core.compilation import is_gpu, traced, uses_xla
from rlapp.core.randomness import make_key
from rlapp.core.records import Decision, Nest, Tensors, merge_axes
from rlapp.core.state import named_leaves
from rlapp.core.tensorflow_private import with_variables_as_inputs
from rlapp.errors import UsageError
from rlapp.policy import litert
from rlapp.policy.cache import cached_program, suits_litert
from rlapp.spaces.description import Arrays
from rlapp.spaces.packing import Packing
from rlapp.system.gpus import allowing_tf32

# To `collect` is to sample at some point of a run, and to return what the agent learns from too.
Mode = Literal["greedy", "sample", "collect"]


class Acting:
    """The inputs are the observation's fields, the carry, any noise, and to collect the progress.

    The outputs are the environment's action, the carry, and to collect the agent's own action and
    its extras.
    """

    def __init__(self, agent: Agent, device: str) -> None:
        self.agent = agent
        self.device = device
        self.xla = uses_xla(agent.description, agent.config, device, learning=False)
        self.may_convert = not is_gpu(device) and suits_litert(agent.config, agent.description)
        self._packing = Packing(agent.description)
        with tf.device(device):
            self._carry = agent.initial_carry()
        self.first_carry = [np.asarray(x) for x in tf.nest.flatten(self._carry)]
        self._programs: dict[tuple[int, Mode], litert.Program | None] = {}
        self._estimates = traced(self._in_env_units, self.xla)

    def decide(
        self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor
    ) -> tuple[Decision, Tensors]:
        """For a packed observation: the agent's decision, and its action for the environment."""
        decision = self.agent.act(observation, carry, noise, progress)
        self._check(decision, carry, next(iter(observation.values())).shape[0])
        return decision, to_env(self.agent.description, decision.action)

    def noise_spec(self, rows: int) -> Nest:
        with tf.init_scope(), tf.device(self.device):
            noise = self.agent.draw_noise(tf.zeros([2], tf.int64), (1, rows))
        return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), noise)

    def draw_noise(self, seed: int, counter: int, shape: tuple[int, int]) -> list[np.ndarray]:
        with tf.device(self.device):
            noise = self.agent.draw_noise(make_key(seed, "act", counter), shape)
        return [x.numpy() for x in tf.nest.flatten(noise)]

    def in_tensorflow(
        self, rows: int, mode: Mode, fields: Mapping[str, Any] | None = None
    ) -> Callable[[Sequence[Any]], list[np.ndarray]]:
        """`fields` are as a description's, where the observation holds more than those."""
        with tf.device(self.device):
            function = self._trace(rows, mode, self.xla, fields)

        def act(inputs: Sequence[Any]) -> list[np.ndarray]:
            with tf.device(self.device), allowing_tf32(self.agent.config.tf32):
                return [x.numpy() for x in function(*map(tf.constant, inputs))]

        return act

    def program(self, rows: int, mode: Mode) -> litert.Program | None:
        """None if it does not convert."""
        if (rows, mode) not in self._programs:
            config, description = self.agent.config, self.agent.description
            convert = partial(self._convert, rows, mode)
            self._programs[rows, mode] = cached_program(
                config, description, f"{mode} {rows}", convert
            )
        return self._programs[rows, mode]

    def explain(self, observation: Arrays, carry: list[np.ndarray]) -> dict[str, Any]:
        """For a batch of one, the unbatched fields of `Estimates` that the agent gives."""
        with tf.device(self.device), allowing_tf32(self.agent.config.tf32):
            found = self._estimates(self._packing.pack(observation), carry)
        return tf.nest.map_structure(lambda x: x.numpy()[0], found)

    def _trace(
        self, rows: int, mode: Mode, xla: bool, fields: Mapping[str, Any] | None = None
    ) -> Any:
        fields = fields or self.agent.description.observation_fields
        specs = (
            [tf.TensorSpec([rows, *shape], dtype) for shape, dtype in fields.values()],
            tf.nest.map_structure(lambda x: tf.TensorSpec([rows, *x.shape], x.dtype), self._carry),
            () if mode == "greedy" else self.noise_spec(rows),
            [tf.TensorSpec([])] * (mode == "collect"),
        )

        def act(*inputs: tf.Tensor) -> list[tf.Tensor]:
            seen, carry, noise, progress = tf.nest.pack_sequence_as(specs, inputs)
            packed = self._packing.pack(dict(zip(fields, seen, strict=True)), tf.reshape, tf.concat)
            decision, action = self.decide(
                packed, carry, None if mode == "greedy" else noise, (progress or [tf.ones([])])[0]
            )
            kept = (decision.action, decision.extras) if mode == "collect" else ()
            return [*action.values(), *tf.nest.flatten((decision.carry, kept))]

        return traced(act, xla).get_concrete_function(*tf.nest.flatten(specs))

    def _convert(self, rows: int, mode: Mode) -> litert.Program | None:
        function = self._trace(rows, mode, xla=False)
        names = {id(x): name for name, x in named_leaves(self.agent.variables).items()}
        if not all(id(variable) in names for variable in function.variables):
            return None  # Nothing would hand over its new values.
        weights = [names[id(variable)] for variable in function.variables]
        with litert.quietly():
            pure = with_variables_as_inputs(function)
        return pure and litert.convert(pure, weights, self.first_carry)

    def _check(self, decision: Decision, carry: Nest, count: int) -> None:
        """A wrong shape would otherwise fail far from its cause, or broadcast in silence."""
        name = self.agent.config.agent
        if not isinstance(decision, Decision):
            raise UsageError(f"`act` of {name} must return a `Decision`.")
        wanted = {"action": action_spec(self.agent.description, count), "carry": specs_of(carry)}
        for part, spec in wanted.items():
            if not _may_fit(found := specs_of(getattr(decision, part)), spec):
                raise UsageError(
                    f"For a batch of {count}, `act` of {name} returned the {part} "
                    f"{_spell(found)}, and it must be {_spell(spec)}."
                )
        if any(
            not x.shape[:1].is_compatible_with([count]) for x in tf.nest.flatten(decision.extras)
        ):
            raise UsageError(f"Each extra from `act` of {name} needs a batch axis.")

    def _in_env_units(self, observation: Tensors, carry: list[tf.Tensor]) -> dict[str, Any]:
        agent, description = self.agent, self.agent.description
        found = agent.explain(observation, tf.nest.pack_sequence_as(self._carry, carry))

        def env_actions(actions: Tensors) -> Tensors:  # [1, L, ...]
            return {name: x[None] for name, x in to_env(description, merge_axes(actions)).items()}

        known = {name: x for name, x in found._asdict().items() if x is not None}
        for name in known.keys() & {"value", "q_values"}:
            known[name] *= agent.reward_normalizer.scale()
        if found.mean is not None:
            known["mean"] = continuous_to_env(description, found.mean)
        if found.std is not None:
            known["std"] = found.std * continuous_scale(description)
        if found.candidates:
            known["candidates"] = env_actions(found.candidates)
        if found.best_line:
            known["best_line"] = (env_actions(found.best_line[0]), found.best_line[1])
        return known


def specs_of(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), nest)


def _may_fit(found: Nest, wanted: Nest) -> bool:
    """A function that was traced for any batch may not know its outputs' rows."""
    try:
        fits = tf.nest.map_structure(tf.TensorSpec.is_compatible_with, found, wanted)
    except (TypeError, ValueError):  # They are nested differently.
        return False
    return all(tf.nest.flatten(fits))


def _spell(specs: Nest) -> Nest:
    return tf.nest.map_structure(lambda x: f"{x.dtype.name} {x.shape}", specs)
