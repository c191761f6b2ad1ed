"""Runs an agent's `act` from Python, on episodes that start and end at their own times."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.actions import continuous_scale, continuous_to_env, to_env
from rlapp.core.agent import Agent
from rlapp.core.compilation import traced, uses_xla
from rlapp.core.randomness import make_key
from rlapp.core.records import Nest, Tensors, merge_axes
from rlapp.spaces.description import Arrays
from rlapp.spaces.images import convolved_images
from rlapp.spaces.packing import Packing
from rlapp.system.gpus import allowing_tf32

_NOISE_BLOCK = 256  # Steps of noise drawn in one call.
_MOST_ROWS, _MOST_BYTES = 4096, 2**24  # Of the observations in one compiled call.

Leaves = list[np.ndarray]  # A nest, flattened: a call from Python pays for each level of nesting.


class Actor:
    """Holds the compiled functions, which outlive any one evaluation."""

    def __init__(self, agent: Agent, device: str) -> None:
        self.agent = agent
        self.device = device
        self._xla = uses_xla(agent.description, agent.config, device, learning=False)
        self._packing = Packing(agent.description)
        self._carry_nest = agent.initial_carry()
        self.first_carry: Leaves = [np.asarray(x) for x in tf.nest.flatten(self._carry_nest)]
        self._noise_nest: Nest = None  # Known once some has been drawn.
        self._functions: dict[Any, Any] = {}
        self._estimates = traced(self._in_env_units, self._xla)

    def batch(self, stochastic: bool, width: int | None = None) -> "PolicyBatch":
        images = convolved_images(self.agent.description, self.agent.config).values()
        # Idle slots are computed too, so costly networks get few.
        default_width = 2 if any(image.large for image in images) else 16
        return PolicyBatch(self, stochastic, width or default_width)

    def act(
        self, observation: Arrays, carry: Leaves, noise: Leaves | None
    ) -> tuple[Leaves, Leaves]:
        """The environment's action, leaf by leaf, and the next carry."""
        observation = self._packing.pack(observation)
        inputs = [*observation.values(), *carry, *(noise or ())]
        signature = (len(inputs[0]), tuple(observation), noise is None)
        with tf.device(self.device), allowing_tf32(self.agent.config.tf32):
            if signature not in self._functions:
                self._functions[signature] = self._compile(*signature[1:], inputs)
            outputs = [x.numpy() for x in self._functions[signature](*map(tf.constant, inputs))]
        return outputs[len(carry) :], outputs[: len(carry)]

    def act_on_rows(
        self, observation: Arrays, carry: Leaves, seed: int | None
    ) -> tuple[Leaves, Leaves]:
        """As `act`, for any number of rows, and greedily without a `seed`.

        XLA compiles for each size, so the rows are padded to a power of two.
        """
        count = len(next(iter(observation.values())))
        if not count:
            leaves = self.agent.description.actions.leaves
            return [np.zeros((0, *leaf.shape), leaf.action_dtype) for leaf in leaves], carry
        fitting = _MOST_BYTES // sum(x[0].nbytes for x in observation.values())
        width = 1 << (min(count, _MOST_ROWS, max(fitting, 1)) - 1).bit_length()
        pieces = []
        for start in range(0, count, width):
            rows, noise = np.minimum(start + np.arange(width), count - 1), None
            if seed is not None:
                noise = [x[0] for x in self._draw(make_key(seed, "act", start), (1, width))]
            seen = {name: x[rows] for name, x in observation.items()}
            pieces.append(self.act(seen, [x[rows] for x in carry], noise))
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:count], *pieces)

    def explain(self, observation: Arrays, carry: Leaves) -> tuple[Arrays, dict[str, Any]]:
        """For one unbatched observation: the greedy action, and the fields of `Estimates`."""
        observation, carry = tf.nest.map_structure(
            lambda x: np.asarray(x)[None], (observation, carry)
        )
        leaves = self.agent.description.actions.leaves
        action = zip(leaves, self.act(observation, carry, None)[0], strict=True)
        with tf.device(self.device), allowing_tf32(self.agent.config.tf32):
            found = self._estimates(self._packing.pack(observation), carry)
        found = tf.nest.map_structure(lambda x: x.numpy()[0], found)
        return {leaf.name: x[0] for leaf, x in action}, found

    def noise(self, seed: int) -> Iterator[Leaves]:
        """One episode's noise, step by step."""
        for block in itertools.count():
            arrays = self._draw(make_key(seed, "act", block), (_NOISE_BLOCK, 1))
            for step in range(_NOISE_BLOCK):
                yield [values[step, 0] for values in arrays]

    def _draw(self, key: tf.Tensor, shape: tuple[int, int]) -> Leaves:
        with tf.device(self.device):
            self._noise_nest = self.agent.draw_noise(key, shape)
        return [x.numpy() for x in tf.nest.flatten(self._noise_nest)]

    def _in_env_units(self, observation: Tensors, carry: list[tf.Tensor]) -> dict[str, Any]:
        agent, description = self.agent, self.agent.description
        found = agent.explain(observation, tf.nest.pack_sequence_as(self._carry_nest, carry))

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

    def _compile(self, fields: tuple[str, ...], greedy: bool, inputs: Leaves) -> Any:
        description = self.agent.description

        def act(*tensors: tf.Tensor) -> list[tf.Tensor]:
            observation = dict(zip(fields, tensors, strict=False))
            nests = (self._carry_nest, () if greedy else self._noise_nest)
            carry, noise = tf.nest.pack_sequence_as(nests, tensors[len(fields) :])
            decision = self.agent.act(observation, carry, None if greedy else noise, tf.ones([]))
            return [
                *tf.nest.flatten(decision.carry),
                *to_env(description, decision.action).values(),
            ]

        specs = [tf.TensorSpec(array.shape, array.dtype) for array in inputs]
        return traced(act, self._xla).get_concrete_function(*specs)


class PolicyBatch:
    """`width` slots. The width is fixed, so a slot's result never depends on the others."""

    def __init__(self, actor: Actor, stochastic: bool, width: int) -> None:
        self.width = width
        self.stochastic = stochastic
        self._actor = actor
        self._carry = [np.array([first] * width) for first in actor.first_carry]
        self._noise: dict[int, Iterator[Leaves]] = {}

    def start(self, slot: int, seed: int) -> None:
        """An episode begins in `slot`."""
        for carry, first in zip(self._carry, self._actor.first_carry, strict=True):
            carry[slot] = first
        self._noise[slot] = self._actor.noise(seed)

    def for_rows(self, rows: int, seed: int) -> Callable[[Arrays, np.ndarray], Leaves]:
        """Acts for all rows of a vector at once. It is also told which of them start an episode."""
        actor, seeds = self._actor, np.random.default_rng(seed)
        carry = [np.array([first] * rows) for first in actor.first_carry]

        def act(observation: Arrays, is_new: np.ndarray) -> Leaves:
            for kept, first in zip(carry, actor.first_carry, strict=True):
                kept[is_new] = first
            drawn = int(seeds.integers(2**62)) if self.stochastic else None
            actions, carry[:] = actor.act_on_rows(observation, carry, drawn)
            return actions

        return act

    def carry_of(self, slot: int) -> Leaves:
        return [carry[slot] for carry in self._carry]

    def act(self, observations: dict[int, Arrays]) -> dict[int, Arrays]:
        """The action of each slot that is given an observation. The others stand still."""
        slots, noise = list(observations), None
        if self.stochastic:
            noise = self._stack({slot: next(self._noise[slot]) for slot in slots})
        fields = list(observations[slots[0]])
        columns = self._stack({slot: [observations[slot][x] for x in fields] for slot in slots})
        actions, next_carry = self._actor.act(
            dict(zip(fields, columns, strict=True)), [carry.copy() for carry in self._carry], noise
        )
        for carry, values in zip(self._carry, next_carry, strict=True):
            carry[slots] = values[slots]
        names = [leaf.name for leaf in self._actor.agent.description.actions.leaves]
        return {
            slot: {name: array[slot] for name, array in zip(names, actions, strict=True)}
            for slot in slots
        }

    def _stack(self, by_slot: dict[int, Leaves]) -> Leaves:
        filler = next(iter(by_slot.values()))
        rows = [by_slot.get(slot, filler) for slot in range(self.width)]
        return [np.array(column) for column in zip(*rows, strict=True)]
