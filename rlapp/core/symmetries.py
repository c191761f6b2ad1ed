"""Learning from a game's mirror images and turns, which are data at no cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.core.records import Tensors
from rlapp.spaces.description import MASK


class Symmetry(NamedTuple):
    """A mirror image or turn of a game, in which the same play is as good."""

    observation: Any  # Shaped like an observation: the flat index that each element comes from.
    action: Any  # For each action in the image, the one that it is in the original.


class Mirror:
    """Shows each of `count` samples as it is or as one of its images, at random.

    It takes `[N, ...]` tensors, or those of only the first samples. Axes of time may follow `N`.
    """

    def __init__(self, symmetries: Sequence[Symmetry], key: tf.Tensor, count: int) -> None:
        drawn = tf.random.stateless_uniform([count], key, 0, len(symmetries) + 1, tf.int32)
        cells, actions = (np.stack([np.sort(x[0]), *x]) for x in zip(*symmetries, strict=True))
        self._cells, self._originals = tf.gather(cells, drawn), tf.gather(actions, drawn)
        self._images = tf.gather(np.argsort(actions).astype(np.int32), drawn)

    def observation(self, observation: Tensors) -> Tensors:
        return {
            name: _reordered(x, self._originals if name == MASK else self._cells)
            for name, x in observation.items()
        }

    def policy(self, weights: tf.Tensor) -> tf.Tensor:
        """Of a number for each action."""
        return _reordered(weights, self._originals)

    def action(self, index: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._images, index, batch_dims=1)


def _reordered(x: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(x, [x.shape[0], -1, order.shape[1]])
    return tf.reshape(tf.gather(rows, order[: x.shape[0]], axis=2, batch_dims=1), x.shape)
