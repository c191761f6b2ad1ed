"""Categorical and Gaussian policies, and their product over any action space."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlapp.core.randomness import subkey
from rlapp.core.records import Nest, Tensors
from rlapp.spaces.description import EnvDescription

ILLEGAL_LOGIT = -1e9  # Finite, so that 0 * log(0) is 0 and gradients stay finite.
_LARGEST_LOG_STD = 20.0
_NARROW = 8  # Padding up to this many choices costs less than another array.
_LOG_SQRT_TWO_PI = 0.5 * math.log(2.0 * math.pi)


class Categorical:
    """`E` independent choices, from logits `[B, E, A]`."""

    def __init__(self, logits: tf.Tensor) -> None:
        self._logits = logits

    def sample(self, gumbel: tf.Tensor | None) -> tf.Tensor:
        """Indices `[B, E]`: a draw, given Gumbel noise, or else the mode."""
        return tf.argmax(self._logits if gumbel is None else self._logits + gumbel, axis=-1)

    def log_prob(self, index: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(index, self._logits.shape[-1] or tf.shape(self._logits)[-1])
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
    """Independent distributions over all the elements of an action, as `actions.py` lays it out."""

    def __init__(
        self, groups: Sequence[np.ndarray], choices: list[Categorical], gaussian: Gaussian | None
    ) -> None:
        """Each of `choices` is over the discrete elements that its group lists."""
        self._groups = groups
        self._choices = choices
        self._gaussian = gaussian

    def sample(self, noise: Nest) -> Tensors:
        """A draw, given `PolicyHead.draw_noise`, or the mode, given None."""
        action = {}
        if self._choices:
            gumbels = [None] * len(self._choices) if noise is None else noise["discrete"]
            picks = tf.concat(list(map(Categorical.sample, self._choices, gumbels)), axis=1)
            action["discrete"] = _columns(picks, np.argsort(np.concatenate(self._groups)))
        if self._gaussian:
            action["continuous"] = self._gaussian.sample(noise and noise["continuous"])
        return action

    def log_prob(self, action: Tensors) -> tf.Tensor:
        terms = [
            choice.log_prob(_columns(action["discrete"], group))
            for choice, group in zip(self._choices, self._groups, strict=True)
        ]
        if self._gaussian:
            terms.append(self._gaussian.log_prob(action["continuous"]))
        return tf.add_n(terms)

    def entropy(self) -> tf.Tensor:
        return tf.add_n([part.entropy() for part in (*self._choices, self._gaussian) if part])


class PolicyHead:
    """Turns network outputs into a distribution over actions.

    Outputs are `[B, output_size]`: the logits of all discrete elements, then all the means.
    """

    def __init__(self, description: EnvDescription) -> None:
        self._choices = description.choices
        self._logit_count = description.mask_size
        self.continuous_size = description.continuous_size
        self.output_size = self._logit_count + self.continuous_size
        # Elements of about the same width share one padded array, so the cost follows the size.
        size_class = np.ceil(np.log2(np.maximum(self._choices, _NARROW)))
        self._groups = [np.flatnonzero(size_class == size) for size in np.unique(size_class)]

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, ...]) -> Nest:
        """What `Product.sample` needs for `shape` decisions."""
        keys = (subkey(key, f"action{index or ''}") for index in itertools.count())
        noise: Nest = {"discrete": []}
        for group in self._groups:
            full_shape = [*shape, len(group), int(self._choices[group].max())]
            uniform = tf.random.stateless_uniform(full_shape, next(keys), minval=1e-20)
            noise["discrete"].append(-tf.math.log(-tf.math.log(uniform)))
        if size := self.continuous_size:
            noise["continuous"] = tf.random.stateless_normal([*shape, size], next(keys))
        return noise

    def code(self, action: Tensors) -> tf.Tensor:
        """An action as a network's input `[..., output_size]`: one-hots, and then the values."""
        choices = self._choices.tolist()
        parts = [tf.one_hot(action["discrete"][..., i], n) for i, n in enumerate(choices)]
        return tf.concat([*parts, action["continuous"]] if "continuous" in action else parts, -1)

    def distribution(
        self, outputs: tf.Tensor, log_std: tf.Tensor | None, mask: tf.Tensor | None
    ) -> Product:
        logits = outputs[:, : self._logit_count] if self.continuous_size else outputs
        means = outputs[:, self._logit_count :]
        if mask is not None:
            logits = tf.where(mask, logits, ILLEGAL_LOGIT)
        choices = [Categorical(_by_element(logits, self._choices, group)) for group in self._groups]
        gaussian = Gaussian(means, tf.identity(log_std)) if self.continuous_size else None
        return Product(self._groups, choices, gaussian)

    def probabilities(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor | None:
        """`[B, choices]`, as a mask is laid out. None if no element is discrete."""
        return self._softmaxes(outputs, mask) if self._logit_count else None

    def cross_entropy(
        self, wanted: tf.Tensor, outputs: tf.Tensor, mask: tf.Tensor | None
    ) -> tf.Tensor:
        """`[B]`, over all discrete elements. `wanted` is laid out as `probabilities` are."""
        return -tf.reduce_sum(wanted * tf.math.log(self._softmaxes(outputs, mask) + 1e-20), axis=1)

    def _softmaxes(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        logits = outputs[:, : self._logit_count]
        logits = logits if mask is None else tf.where(mask, logits, ILLEGAL_LOGIT)
        return tf.concat([tf.nn.softmax(x) for x in tf.split(logits, self._choices.tolist(), 1)], 1)

    def smoothed(self, discrete: tf.Tensor, mask: tf.Tensor | None, share: float) -> tf.Tensor:
        """As `probabilities`: the choices `[B, E]`, with `share` spread over all legal ones."""
        one_hots = [tf.one_hot(discrete[:, i], n) for i, n in enumerate(self._choices.tolist())]
        chosen = tf.concat(one_hots, axis=1)
        return (1.0 - share) * chosen + share * self._softmaxes(tf.zeros_like(chosen), mask)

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


def _by_element(logits: tf.Tensor, choices: np.ndarray, group: np.ndarray) -> tf.Tensor:
    """From `[B, sum(choices)]`, a group's logits `[B, E, A]`, padded with illegal choices."""
    if len(choices) == 1:
        return logits[:, None]
    widths, starts = choices[group, None], (np.cumsum(choices) - choices)[group, None]
    offsets = np.arange(widths.max())
    exists = offsets < widths
    columns = _columns(logits, np.where(exists, starts + offsets, 0).ravel())
    padded = tf.reshape(columns, [-1, *exists.shape])
    return padded if exists.all() else tf.where(exists, padded, ILLEGAL_LOGIT)


def _columns(matrix: tf.Tensor, columns: np.ndarray) -> tf.Tensor:
    takes_all = np.array_equal(columns, np.arange(matrix.shape[1]))
    return matrix if takes_all else tf.gather(matrix, columns, axis=1)
