"""Runs an agent's `act` from Python, on episodes that start and end at their own times."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.compilation import traced, uses_xla
from rlapp.core.randomness import make_key
from rlapp.core.spaces import Arrays
from rlapp.core.vision import convolved_images

_NOISE_BLOCK = 256  # Steps of noise drawn in one call.


class Actor:
    """Holds the compiled functions, which outlive any one evaluation."""

    def __init__(self, agent: Agent, device: str) -> None:
        self.agent = agent
        self.device = device or ("/GPU:0" if tf.config.list_logical_devices("GPU") else "/CPU:0")
        self._xla = uses_xla(agent.description, agent.config, self.device, learning=False)
        self._functions: dict[Any, Any] = {}

    def batch(self, stochastic: bool, width: int | None = None) -> "PolicyBatch":
        images = convolved_images(self.agent.description, self.agent.config).values()
        # Idle slots are computed too, so costly networks get few.
        default_width = 2 if any(image.large for image in images) else 16
        return PolicyBatch(self, stochastic, width or default_width)

    def act(self, observation: Arrays, memory: np.ndarray, noise: Arrays) -> list[np.ndarray]:
        """The action leaves, then the next memory."""
        inputs = [*observation.values(), memory, *noise.values()]
        signature = (len(memory), tuple(observation), tuple(noise))
        with tf.device(self.device):
            if signature not in self._functions:
                self._functions[signature] = self._compile(list(observation), list(noise), inputs)
            outputs = self._functions[signature](*map(tf.constant, inputs))
        return [output.numpy() for output in outputs]

    def noise(self, seed: int) -> Iterator[Arrays]:
        """One episode's noise, step by step."""
        for block in itertools.count():
            drawn = self.agent.draw_noise(make_key(seed, "act", block), (_NOISE_BLOCK, 1))
            arrays = {name: values.numpy() for name, values in drawn.items()}
            for step in range(_NOISE_BLOCK):
                yield {name: values[step, 0] for name, values in arrays.items()}

    def _compile(self, fields: list[str], noise_names: list[str], inputs: list[np.ndarray]) -> Any:
        # Flat arguments: a call from Python pays for each level of nesting.
        def act(*tensors: tf.Tensor) -> list[tf.Tensor]:
            observation = dict(zip(fields, tensors, strict=False))
            memory, *noise = tensors[len(fields) :]
            decision = self.agent.act(
                observation, memory, dict(zip(noise_names, noise, strict=True)) or None
            )
            leaves = self.agent.description.actions.leaves
            return [*(decision.action[leaf.name] for leaf in leaves), decision.memory]

        specs = [tf.TensorSpec(array.shape, array.dtype) for array in inputs]
        return traced(act, self._xla).get_concrete_function(*specs)


class PolicyBatch:
    """`width` slots. The width is fixed, so a slot's result never depends on the others."""

    def __init__(self, actor: Actor, stochastic: bool, width: int) -> None:
        self.width = width
        self.stochastic = stochastic
        self._actor = actor
        self._memory = np.zeros((width, actor.agent.memory_size), np.float32)
        self._noise: dict[int, Iterator[Arrays]] = {}

    def start(self, slot: int, seed: int) -> None:
        """An episode begins in `slot`."""
        self._memory[slot] = 0.0
        self._noise[slot] = self._actor.noise(seed)

    def act(self, observations: dict[int, Arrays]) -> dict[int, Arrays]:
        """The action of each slot that is given an observation. The others stand still."""
        noise = {slot: next(self._noise[slot]) for slot in observations if self.stochastic}
        *actions, memory = self._actor.act(
            self._stack(observations), self._memory.copy(), self._stack(noise) if noise else {}
        )
        slots = list(observations)
        self._memory[slots] = memory[slots]
        names = [leaf.name for leaf in self._actor.agent.description.actions.leaves]
        return {
            slot: {name: array[slot] for name, array in zip(names, actions, strict=True)}
            for slot in slots
        }

    def _stack(self, by_slot: dict[int, Arrays]) -> Arrays:
        filler = next(iter(by_slot.values()))
        rows = [by_slot.get(slot, filler) for slot in range(self.width)]
        return {name: np.array([row[name] for row in rows]) for name in filler}
