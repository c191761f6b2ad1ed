"""The explained variance of any loss that reports a `value` and a `value_target`."""

import tensorflow as tf

from rlapp.core.records import Nest
from rlapp.core.update.stages import Loss, Stage

_ERROR, _TARGET = "value_error_variance", "value_target_variance"


def measuring_value_fit(stage: Stage) -> Stage:
    """Its loss also reports two variances, which can be averaged as their ratio cannot."""

    def loss(batch: Nest, noise: Nest, progress: tf.Tensor) -> Loss:
        found = stage.loss(batch, noise, progress)
        metrics = found.metrics if isinstance(found, Loss) and found.metrics else {}
        value, target = metrics.get("value"), metrics.get("value_target")
        if value is None or target is None:
            return found
        weight = tf.ones_like(found.total) if found.weight is None else found.weight
        if any(x.shape != found.total.shape for x in (value, target, weight)):
            return found  # The engine names the fault.

        def squared_deviation(x: tf.Tensor) -> tf.Tensor:
            mean = tf.math.divide_no_nan(tf.reduce_sum(weight * x), tf.reduce_sum(weight))
            return tf.square(x - mean)

        spreads = {_ERROR: squared_deviation(target - value), _TARGET: squared_deviation(target)}
        return found._replace(metrics=metrics | spreads)

    loss.__name__ = getattr(stage.loss, "__name__", "")  # It names the loss in the log.
    return stage._replace(loss=loss)


def with_explained_variance(scalars: dict[str, float]) -> dict[str, float]:
    """An update's means, with the two variances replaced by `train/explained_variance`."""
    rest = dict(scalars)
    error, target = rest.pop(f"train/{_ERROR}", 0.0), rest.pop(f"train/{_TARGET}", 0.0)
    return {"train/explained_variance": 1.0 - error / target} | rest if target else rest
