"""Categorical and Gaussian policies, and their product over any action space."""

import math

import numpy as np
import tensorflow as tf

from rlapp.core.randomness import subkey
from rlapp.core.records import Tensors
from rlapp.core.spaces import EnvDescription

ILLEGAL_LOGIT = -1e9  # Finite, so that 0 * log(0) is 0 and gradients stay finite.
_LARGEST_LOG_STD = 20.0
_LOG_SQRT_TWO_PI = 0.5 * math.log(2.0 * math.pi)


class Categorical:
    """`E` independent choices, from logits `[B, E, A]`."""

    def __init__(self, logits: tf.Tensor) -> None:
        self._logits = logits

    def sample(self, gumbel: tf.Tensor | None) -> tf.Tensor:
        """Indices `[B, E]`: a draw, given Gumbel noise, or else the mode."""
        return tf.argmax(self._logits if gumbel is None else self._logits + gumbel, axis=-1)

    def log_prob(self, index: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(index, self._logits.shape[-1])
        return tf.reduce_sum(chosen * tf.nn.log_softmax(self._logits), axis=(1, 2))

    def entropy(self) -> tf.Tensor:
        log_probs = tf.nn.log_softmax(self._logits)
        return -tf.reduce_sum(tf.exp(log_probs) * log_probs, axis=(1, 2))


class Gaussian:
    """`E` independent normal variables, from means `[B, E]` and log deviations `[E]`."""

    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self._mean = mean
        self._log_std = log_std

    def sample(self, normal: tf.Tensor | None) -> tf.Tensor:
        """Values `[B, E]`: a draw, given standard normal noise, or else the mode."""
        return self._mean if normal is None else self._mean + tf.exp(self._log_std) * normal

    def log_prob(self, value: tf.Tensor) -> tf.Tensor:
        z = (value - self._mean) * tf.exp(-self._log_std)
        return -tf.reduce_sum(0.5 * tf.square(z) + self._log_std + _LOG_SQRT_TWO_PI, axis=-1)

    def entropy(self) -> tf.Tensor:
        total = tf.reduce_sum(self._log_std + 0.5 + _LOG_SQRT_TWO_PI)
        return tf.fill(tf.shape(self._mean)[:1], total)


class Product:
    """Independent distributions, one for each leaf of the action space."""

    def __init__(self, parts: dict[str, Categorical | Gaussian]) -> None:
        self._parts = parts

    def sample(self, noise: Tensors | None) -> Tensors:
        return {
            name: part.sample(None if noise is None else noise[name])
            for name, part in self._parts.items()
        }

    def log_prob(self, sample: Tensors) -> tf.Tensor:
        return tf.add_n([part.log_prob(sample[name]) for name, part in self._parts.items()])

    def entropy(self) -> tf.Tensor:
        return tf.add_n([part.entropy() for part in self._parts.values()])


class PolicyHead:
    """Turns network outputs into a distribution over actions.

    Outputs are `[B, output_size]`: the logits of all discrete leaves, then all the means.
    """

    def __init__(self, description: EnvDescription) -> None:
        self._leaves = description.actions.leaves
        self._logit_count = description.mask_size
        self.continuous_size = sum(leaf.size for leaf in self._leaves if leaf.choices is None)
        self.output_size = self._logit_count + self.continuous_size

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, ...]) -> Tensors:
        """What `Product.sample` needs for `shape` decisions."""
        noise = {}
        for leaf in self._leaves:
            leaf_key = subkey(key, leaf.name)
            if leaf.choices is None:
                noise[leaf.name] = tf.random.stateless_normal([*shape, leaf.size], leaf_key)
            else:
                full_shape = [*shape, leaf.size, int(leaf.choices.max())]
                uniform = tf.random.stateless_uniform(full_shape, leaf_key, minval=1e-20)
                noise[leaf.name] = -tf.math.log(-tf.math.log(uniform))
        return noise

    def distribution(
        self, outputs: tf.Tensor, log_std: tf.Tensor | None, mask: tf.Tensor | None
    ) -> Product:
        logits, means = outputs[:, : self._logit_count], outputs[:, self._logit_count :]
        if mask is not None:
            logits = tf.where(mask, logits, ILLEGAL_LOGIT)
        parts: dict[str, Categorical | Gaussian] = {}
        logits_used = means_used = 0
        for leaf in self._leaves:
            if leaf.choices is None:
                assert log_std is not None
                span = slice(means_used, means_used + leaf.size)
                parts[leaf.name] = Gaussian(means[:, span], log_std[span])
                means_used = span.stop
            else:
                span = slice(logits_used, logits_used + int(leaf.choices.sum()))
                parts[leaf.name] = Categorical(_by_element(logits[:, span], leaf.choices))
                logits_used = span.stop
        return Product(parts)

    def acting_distribution(
        self, outputs: tf.Tensor, log_std: tf.Tensor | None, mask: tf.Tensor | None
    ) -> Product:
        """Gives legal, finite actions even from a diverged network.

        Otherwise the environment would fail first, and get the blame.
        """
        outputs = tf.where(tf.abs(outputs) < -0.1 * ILLEGAL_LOGIT, outputs, 0.0)
        if log_std is not None:
            log_std = tf.where(log_std < _LARGEST_LOG_STD, log_std, 0.0)
        return self.distribution(outputs, log_std, mask)


def _by_element(logits: tf.Tensor, choices: np.ndarray) -> tf.Tensor:
    """`[B, sum(choices)]` as `[B, E, max(choices)]`, padded with illegal choices."""
    most = int(choices.max())
    if (choices == most).all():
        return tf.reshape(logits, [-1, len(choices), most])
    exists = np.arange(most) < choices[:, None]
    columns = np.where(exists, (np.cumsum(choices) - choices)[:, None] + np.arange(most), 0)
    return tf.where(exists, tf.gather(logits, columns, axis=1), ILLEGAL_LOGIT)
