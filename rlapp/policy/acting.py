"""Runs a policy on NumPy arrays, for episodes that start and end at their own times."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlapp.configs.schema import Config
from rlapp.policy.cache import cached_program, folder_for, suits_litert
from rlapp.policy.litert import Function, Leaves, LiteFunction, Program, in_pieces
from rlapp.spaces.description import Arrays, EnvDescription
from rlapp.spaces.images import convolved_images

_NOISE_BLOCK = 256  # Steps of noise drawn in one call.
_MOST_ROWS, _MOST_BYTES = 4096, 2**24  # Of the observations in one call.
_WIDTH = 16  # LiteRT's programs are for one row and for this many.


class Runner:
    """Acts with LiteRT where the rule allows it, and else with TensorFlow."""

    def __init__(
        self,
        config: Config,
        description: EnvDescription,
        open_acting: Callable[[], Any],
        read_weights: Callable[[], Mapping[str, Any]],
        on_gpu: bool,
    ) -> None:
        """`open_acting` gives the agent's `Acting`, for which it may have to import TensorFlow."""
        self.description = description
        self._config, self._open_acting, self._read_weights = config, open_acting, read_weights
        self._may_convert = not on_gpu and suits_litert(config, description)
        self._functions: dict[Any, Function] = {}
        self._converted: dict[tuple[int, str], tuple[Program, LiteFunction] | None] = {}
        # Idle rows are computed too, so costly networks get few.
        images = convolved_images(description, config).values()
        self.width = 2 if any(image.large for image in images) else _WIDTH
        self._leaves = len(description.actions.leaves)

    @property
    def first_carry(self) -> Leaves:
        converted = next(filter(None, self._converted.values()), None) or self._lite(1, "greedy")
        return converted[0].first_carry if converted else self._open_acting().first_carry

    def follow_weights(self) -> None:
        """LiteRT has copies of them."""
        for program, function in filter(None, self._converted.values()):
            weights = self._read_weights()
            try:
                function.set_parameters([np.asarray(weights[name]) for name in program.weights])
            except (KeyError, ValueError):
                self._open_acting()  # Building the agent says which of them does not fit.
                raise

    def fill_cache(self) -> None:
        """Leaves there all that greedy play needs."""
        for rows in (1, _WIDTH) if folder_for(self._config) else ():
            self._lite(rows, "greedy")

    def act(
        self, observation: Arrays, carry: Leaves, noise: Leaves | None
    ) -> tuple[Leaves, Leaves]:
        """The environment's action, leaf by leaf, and the next carry."""
        inputs = [*observation.values(), *carry, *(noise or ())]
        key = (len(inputs[0]), len(observation), noise is None)
        if not (function := self._functions.get(key)):
            mode = "greedy" if noise is None else "sample"
            function = self._functions[key] = self._function(observation, mode)
        outputs = function(inputs)
        return outputs[: self._leaves], outputs[self._leaves :]

    def act_on_rows(
        self, observation: Arrays, carry: Leaves, seed: int | None
    ) -> tuple[Leaves, Leaves]:
        """As `act`, for any number of rows, and greedily without a `seed`.

        XLA compiles for each size, so the rows are padded to a power of two.
        """
        count = len(next(iter(observation.values())))
        if not count:
            leaves = self.description.actions.leaves
            return [np.zeros((0, *leaf.shape), leaf.action_dtype) for leaf in leaves], carry
        fitting = _MOST_BYTES // sum(x[0].nbytes for x in observation.values())
        width = 1 << (min(count, _MOST_ROWS, max(fitting, 1)) - 1).bit_length()
        numbers = itertools.count(0, width)

        def act(inputs: Sequence[np.ndarray]) -> Leaves:
            noise = None
            if seed is not None:
                drawn = self._open_acting().draw_noise(seed, next(numbers), (1, width))
                noise = [x[0] for x in drawn]
            seen = dict(zip(observation, inputs, strict=False))
            actions, after = self.act(seen, list(inputs[len(seen) :]), noise)
            return actions + after

        outputs = in_pieces(act, width)([*observation.values(), *carry])
        return outputs[: self._leaves], outputs[self._leaves :]

    def noise(self, seed: int) -> Iterator[Leaves]:
        """One episode's noise, step by step, for a batch of one."""
        for block in itertools.count():
            arrays = self._open_acting().draw_noise(seed, block, (_NOISE_BLOCK, 1))
            for step in range(_NOISE_BLOCK):
                yield [values[step] for values in arrays]

    def _function(self, observation: Arrays, mode: str) -> Function:
        rows = len(next(iter(observation.values())))
        width = 1 if rows == 1 else _WIDTH
        # A caller may give a mask to a policy that was trained without.
        is_usual = len(observation) == len(self.description.observation_fields)
        if is_usual and (converted := self._lite(width, mode)):
            return converted[1].for_rows(rows)
        fields = {name: (x.shape[1:], x.dtype) for name, x in observation.items()}
        return self._open_acting().in_tensorflow(rows, mode, fields)

    def _lite(self, rows: int, mode: str) -> tuple[Program, LiteFunction] | None:
        if self._may_convert and (rows, mode) not in self._converted:
            program = cached_program(self._config, self.description, f"{mode} {rows}")
            program = program or self._open_acting().program(rows, mode)
            self._converted[rows, mode] = program and (program, LiteFunction(program))
            self.follow_weights()
        return self._converted.get((rows, mode))


class PolicyBatch:
    """Episodes side by side. The width is fixed, so no result depends on the other episodes."""

    def __init__(self, runner: Runner, stochastic: bool) -> None:
        self.width = runner.width
        self._stochastic = stochastic
        self._runner = runner
        self._first_carry = runner.first_carry
        self._carry = [np.array([first] * self.width) for first in self._first_carry]
        self._noise: dict[int, Iterator[Leaves]] = {}

    def start(self, index: int, seed: int) -> None:
        """An episode begins in this row."""
        for carry, first in zip(self._carry, self._first_carry, strict=True):
            carry[index] = first
        self._noise[index] = self._runner.noise(seed)

    def for_rows(self, rows: int, seed: int) -> Callable[[Arrays, np.ndarray], Leaves]:
        """Acts for all rows of a vector at once. It is also told which of them start an episode."""
        seeds = np.random.default_rng(seed)
        carry = [np.array([first] * rows) for first in self._first_carry]

        def act(observation: Arrays, is_new: np.ndarray) -> Leaves:
            for kept, first in zip(carry, self._first_carry, strict=True):
                kept[is_new] = first
            drawn = int(seeds.integers(2**62)) if self._stochastic else None
            actions, carry[:] = self._runner.act_on_rows(observation, carry, drawn)
            return actions

        return act

    def act(self, observations: dict[int, Arrays]) -> dict[int, Arrays]:
        """The action of each row that is given an observation. The others stand still."""
        indices, noise = list(observations), None
        if self._stochastic:
            noise = self._stack(
                {index: [x[0] for x in next(self._noise[index])] for index in indices}
            )
        fields = list(observations[indices[0]])
        columns = self._stack(
            {index: [observations[index][x] for x in fields] for index in indices}
        )
        actions, next_carry = self._runner.act(
            dict(zip(fields, columns, strict=True)), [carry.copy() for carry in self._carry], noise
        )
        for carry, values in zip(self._carry, next_carry, strict=True):
            carry[indices] = values[indices]
        names = [leaf.name for leaf in self._runner.description.actions.leaves]
        return {
            index: {name: array[index] for name, array in zip(names, actions, strict=True)}
            for index in indices
        }

    def _stack(self, by_index: dict[int, Leaves]) -> Leaves:
        filler = next(iter(by_index.values()))
        rows = [by_index.get(index, filler) for index in range(self.width)]
        return [np.array(column) for column in zip(*rows, strict=True)]
