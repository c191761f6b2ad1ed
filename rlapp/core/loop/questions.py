"""Lets traced code ask a Python environment something, as hindsight replay does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.environment import Spec
from rlapp.system.home_thread import HomeThread


class Questions:
    """An `Ask`. TensorFlow calls it on a thread of its own, and the instance's thread answers."""

    def __init__(self, answer: Callable[..., Any]) -> None:
        self.are_asked = False
        # TensorFlow wraps what a question raises in an error of its own, so it is kept here.
        self.failure: BaseException | None = None
        self._answer = answer
        self._home = HomeThread.current()

    def __call__(
        self, question: Callable[..., list[np.ndarray]], inputs: list[tf.Tensor], specs: list[Spec]
    ) -> list[tf.Tensor]:
        def ask(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                return self._home.call(self._answer, question, *arrays)
            except BaseException as error:
                self.failure = error
                raise StopIteration from None  # The one exception that TensorFlow does not log.

        self.are_asked = True
        dtypes = [tf.as_dtype(np.dtype(dtype)) for _, dtype in specs]
        outputs = tf.nest.flatten(tf.numpy_function(ask, inputs, dtypes))
        for output, (shape, _) in zip(outputs, specs, strict=True):
            output.set_shape(shape)
        return outputs
