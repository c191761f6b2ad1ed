"""Networks for a set: its rows share their weights, and their order changes nothing.

No weight depends on the number of rows, so a trained policy takes any number. With that
number left open, LiteRT converts no `ensure_shape`, and no slice with `...` or `None` in it.
"""

import tensorflow as tf

from rlapp.configs.schema import NetworkSettings
from rlapp.core.networks.subnetwork import Forward, SubNetwork, chain

_LEAST_WIDTH = 32


def row_width(settings: NetworkSettings) -> int:
    """Half that of the hidden layers, as each row costs as much as an observation."""
    return max(_LEAST_WIDTH, max(settings.hidden, default=0) // 2)


def rows_in_use(raw: tf.Tensor) -> tf.Tensor:
    """`[..., N, 1]`: 0 for a row of zeros, which is padding, and else 1."""
    return tf.sign(tf.reduce_max(tf.abs(tf.cast(raw, tf.float32)), axis=-1, keepdims=True))


def last_columns(x: tf.Tensor, count: int) -> tf.Tensor:
    if x.shape[-1] is None:
        return tf.reshape(x[:, -count:], [-1, count])
    return x[..., -count:]


class SetEncoder:
    """Embeds each row, and then again in the light of the others (Zaheer et al., 2017)."""

    def __init__(self, network: SubNetwork, name: str, width: int) -> None:
        self._alone = network.dense(f"{name}/alone", width, "relu")
        self._own = network.dense(f"{name}/own", width, gain=1.0)
        self._others = network.dense(f"{name}/others", width, gain=0.5)

    def __call__(self, rows: tf.Tensor, in_use: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """From `[B, N, F]`: the embedded rows `[B, N, W]`, and what they are together."""
        alone = self._alone(rows)
        context = self._others(_pooled(alone, in_use))
        embedded = tf.cast(tf.nn.relu(self._own(alone) + tf.expand_dims(context, 1)), tf.float32)
        return embedded, _pooled(embedded, in_use)


class WithoutRows:
    """Features start with the embedded rows that may be picked. This gives the rest."""

    def __init__(self, size: int) -> None:
        """`size` is that of those rows, at the first call."""
        self._size, self.rest = size, 0

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        if not self._size:
            return features
        self.rest = self.rest or features.shape[-1] - self._size
        return last_columns(features, self.rest)


class PickHead:
    """From features to `[B, leading + choices]`. Each of the first choices is scored by its row."""

    def __init__(
        self,
        network: SubNetwork,
        body: Forward,
        name: str,
        gain: float,
        sizes: tuple[int, int, int],
        width: int,
    ) -> None:
        """`sizes` are those of the leading outputs, of the rows, and of the other choices."""
        self._leading, rows, others = sizes
        self._width, self._body, self._without_rows = width, body, WithoutRows(rows * width)
        self._context = network.dense(f"{name}/context", width, gain=0.5)
        self._row = network.dense(f"{name}/row", width, gain=1.0)
        self._score = chain(tf.nn.relu, network.head(f"{name}/score", 1, gain))
        size = self._leading + others
        self._plain = network.head(name, size, gain) if size else None

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        whole = self._body(self._without_rows(features))
        rows = features[:, : -self._without_rows.rest]
        count = rows.shape[1] // self._width if rows.shape[1] else -1
        rows = tf.reshape(rows, [rows.shape[0] or tf.shape(rows)[0], count, self._width])
        context = tf.expand_dims(self._context(whole), 1)
        scores = tf.squeeze(self._score(self._row(rows) + context), -1)
        if not self._plain:
            return scores
        plain = self._plain(whole)
        parts = (plain[:, : self._leading], scores, plain[:, self._leading :])
        return tf.concat([x for x in parts if x.shape[1] != 0], axis=1)


def _pooled(rows: tf.Tensor, in_use: tf.Tensor) -> tf.Tensor:
    """The mean and the maximum of rows that are never negative, and their count."""
    rows, count = tf.cast(rows, tf.float32) * in_use, tf.reduce_sum(in_use, axis=1)
    mean = tf.reduce_sum(rows, axis=1) / tf.maximum(count, 1.0)
    return tf.concat([mean, tf.reduce_max(rows, axis=1), tf.math.log(1.0 + count)], axis=1)
