"""The replicas of a run, and sums across them, on `tf.distribute`.

Each replica keeps plain variables, starts from the same weights and applies the same sums, so the
strategy is needed only for its all-reduce. That keeps Keras optimizers inside XLA, where they
cannot run under a strategy's scope.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.records import Nest


class ReplicaGroup:
    def __init__(
        self,
        devices: Sequence[str],
        strategy: tf.distribute.Strategy | None = None,
        worker: int = 0,
        workers: int = 1,
    ) -> None:
        self.devices = list(devices)  # Those of this process.
        self.worker = worker
        self.workers = workers
        self.size = len(self.devices) * workers
        self.first_index = len(self.devices) * worker
        self._strategy = strategy
        self._sum_over_workers = traced(self._sum_once_a_worker, xla=False)

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def sum(self, values: list[Nest]) -> list[Nest]:
        """Given a nest for each local replica, the sum over all replicas, for each of them."""
        if self._strategy is None:
            return values
        leaves = tf.nest.flatten(values[0])
        sizes = [leaf.shape.num_elements() for leaf in leaves]
        # One message, not one a tensor: latency is most of an all-reduce's cost.
        packed = []
        for device, value in zip(self.devices, values, strict=True):
            with tf.device(device):
                packed.append(tf.concat([tf.reshape(x, [-1]) for x in tf.nest.flatten(value)], 0))
        totals = []
        for device, total in zip(self.devices, self._all_reduce(packed), strict=True):
            with tf.device(device):
                parts = zip(tf.split(total, sizes), leaves, strict=True)
                shaped = [tf.reshape(part, leaf.shape) for part, leaf in parts]
            totals.append(tf.nest.pack_sequence_as(values[0], shaped))
        return totals

    def sum_over_workers(self, array: np.ndarray) -> np.ndarray:
        """Adds up a float64 or int64 array that every worker passes."""
        if self.workers == 1:
            return array
        return self._sum_over_workers(tf.constant(array)).numpy()

    def broadcast(self, data: bytes, source: int = 0) -> bytes:
        """The `data` of the worker `source`, on every worker."""
        if self.workers == 1:
            return data
        data = data if self.worker == source else b""
        size = int(self.sum_over_workers(np.array([len(data)], np.int64))[0])
        words = np.frombuffer(data.ljust(size // 8 * 8 + 8, b"\0"), np.int64)
        return self.sum_over_workers(words).tobytes()[:size]

    def from_worker(self, source: int, value: Any) -> Any:
        """The JSON `value` of the worker `source`, on every worker."""
        return json.loads(self.broadcast(json.dumps(value).encode(), source))

    def from_chief(self, value: Any) -> Any:
        return self.from_worker(0, value)

    def _sum_once_a_worker(self, array: tf.Tensor) -> tf.Tensor:
        return self.sum([array, *[tf.zeros_like(array)] * (len(self.devices) - 1)])[0]

    def _all_reduce(self, tensors: list[tf.Tensor]) -> Any:
        assert self._strategy is not None
        pending = iter(tensors)  # The strategy asks for the local replicas' values in order.
        spread = self._strategy.experimental_distribute_values_from_function(
            lambda _: next(pending)
        )
        total = self._strategy.extended.reduce_to("SUM", spread, destinations=spread)
        return self._strategy.experimental_local_results(total)


def on_each(
    owners: Sequence[Any], step: Callable[..., Any], *own: Sequence[Any], shared: Sequence[Any] = ()
) -> list[Any]:
    """Traces `step` for each owner, on its `device`. The graph runs them side by side."""
    results = []
    for owner, *arguments in zip(owners, *own, strict=True):
        with tf.device(owner.device):
            results.append(step(owner, *arguments, *shared))
    return results
