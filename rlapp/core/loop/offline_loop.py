"""A training loop with nothing to collect: its buffer holds a log, and a step is an update."""

from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from rlapp.core.acting import specs_of
from rlapp.core.agent import Agent
from rlapp.core.loop.learner import Learner
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.loop.training_loop import TrainingLoop, graph
from rlapp.core.records import Transition

_BYTES_AT_ONCE = 2**24


class OfflineLoop(TrainingLoop):
    def __init__(
        self,
        make_agent: Callable[[], Agent],
        steps: np.ndarray,
        read: Callable[[np.ndarray], Transition],
        group: ReplicaGroup,
    ) -> None:
        """`read` gives the transitions `[N, ...]` of some of the `steps`, in their order."""
        self.envs, self.collectors, self._questions, self.group = [], [], [], group
        self.is_compiled = True
        agents = []
        for device in group.devices:
            with tf.device(device):
                agents.append(make_agent())
        spec = specs_of(read(steps[:1]))
        self.learner = Learner(agents, [spec] * len(agents), group, buffer_length=len(steps))
        for piece in pieces_of(steps, spec):
            column = tf.nest.map_structure(lambda x: x[:, None], read(piece))
            for replica in self.learner.replicas:
                with tf.device(replica.buffer_device):
                    replica.buffer.write(column)
        with tf.device(group.devices[0]):
            self.iterate = graph(self._iterate, tf.TensorSpec([], tf.int64))

    def _begin(self, moment: object = None) -> list:
        return []

    def _report(self) -> list[tf.Tensor]:
        return [tf.zeros([0]), *self.learner.report()]

    def _rollout_scalars(self, local: np.ndarray) -> dict[str, float]:
        return {}


def pieces_of(steps: np.ndarray, spec: Transition) -> Iterator[np.ndarray]:
    """Each small enough to hold at once."""
    size = sum(x.shape[1:].num_elements() * x.dtype.size for x in tf.nest.flatten(spec))
    return iter(np.array_split(steps, min(len(steps), 1 + len(steps) * size // _BYTES_AT_ONCE)))
