"""Runs an agent's `act` with LiteRT, which starts and answers far sooner than TensorFlow."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlapp.system.tf_import import import_tensorflow, is_verbose, silenced_stderr

logger = logging.getLogger(__name__)

Leaves = list[np.ndarray]  # A nest, flattened: a call from Python pays for each level of nesting.
Function = Callable[[Sequence[np.ndarray]], Leaves]  # As `core/acting.py` describes.


class Program(NamedTuple):
    """`act` for a fixed number of rows. Its last inputs are the parameters, so it holds none."""

    model: bytes
    weights: tuple[str, ...]  # The names of the last parameters, as a checkpoint has them.
    first_carry: list[np.ndarray]


class LiteFunction:
    """One thread may call it at a time."""

    def __init__(self, program: Program) -> None:
        with quietly():
            self._lite = _interpreter_class()(model_content=program.model, num_threads=1)
            self._lite.allocate_tensors()
        self.inputs, self.outputs = self._lite.get_input_details(), self._lite.get_output_details()
        self._inputs = [each["index"] for each in self.inputs]
        self.rows = int(self.inputs[0]["shape"][0])
        self._outputs = [each["index"] for each in self.outputs]

    def set_parameters(self, arrays: Sequence[np.ndarray]) -> None:
        """They stay for all later calls."""
        for index, array in zip(reversed(self._inputs), reversed(arrays), strict=False):
            self._lite.set_tensor(index, array)

    def for_rows(self, rows: int) -> Function:
        return self if rows == self.rows else in_pieces(self, self.rows)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        lite = self._lite
        for index, array in zip(self._inputs, arrays, strict=False):
            lite.set_tensor(index, array)
        lite.invoke()
        return [lite.get_tensor(index) for index in self._outputs]


def in_pieces(function: Function, width: int) -> Function:
    """`function` takes `width` rows. The result takes any number."""

    def act(inputs: Sequence[np.ndarray]) -> Leaves:
        count = len(inputs[0])
        if count % width:
            padded = np.minimum(np.arange(count + -count % width), count - 1)
            inputs = [array[padded] for array in inputs]
        pieces = (function([x[at : at + width] for x in inputs]) for at in range(0, count, width))
        return [np.concatenate(parts)[:count] for parts in zip(*pieces, strict=True)]

    return act


def is_available() -> bool:
    return _interpreter_class() is not None


def convert(function: Any, weights: Sequence[str], first_carry: list[np.ndarray]) -> Program | None:
    """From a concrete function with no variables. None if LiteRT cannot run it."""
    converter = import_tensorflow().lite.TFLiteConverter
    try:
        with quietly():
            model = converter.from_concrete_functions([function]).convert()
        lite = LiteFunction(program := Program(model, tuple(weights), first_carry))
        lite([np.zeros(each["shape"], each["dtype"]) for each in lite.inputs])
    except Exception as error:  # The converter has errors of many classes.
        logger.debug("TensorFlow acts, as LiteRT cannot: %s", error)
        return None
    found = [(tuple(each["shape"]), each["dtype"]) for each in lite.inputs + lite.outputs]
    wanted = [(tuple(x.shape), x.dtype.as_numpy_dtype) for x in function.inputs + function.outputs]
    return program if found == wanted else None


@functools.cache
def _interpreter_class() -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:  # It has no wheel for this machine.
        return None
    return Interpreter


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The converter also logs a warning, for which it would give the root logger a handler."""
    absl, handler = logging.getLogger("absl"), logging.NullHandler()
    was_disabled, absl.disabled = absl.disabled, True
    logging.root.addHandler(handler)
    try:
        with contextlib.nullcontext() if is_verbose() else silenced_stderr():
            yield
    finally:
        logging.root.removeHandler(handler)
        absl.disabled = was_disabled
