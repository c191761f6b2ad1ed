"""Chooses the devices of a run, and joins its cluster."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.replica_group import ReplicaGroup
from rlapp.errors import UsageError
from rlapp.runs.training.cluster import Cluster, ClusterError

_LOST_PEER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)


def make_group(config: Config, cluster: Cluster | None) -> ReplicaGroup:
    gpus = len(tf.config.get_visible_devices("GPU"))
    if config.device == "gpu" and not gpus:
        raise UsageError(
            "TensorFlow sees no GPU. Install the `gpu` extra and the driver, or use --device cpu."
        )
    kind = "GPU" if gpus and config.device != "cpu" else "CPU"
    if cluster:
        return _join(config, cluster, kind)
    devices = _local_devices(kind, config.replicas)
    if config.replicas == 1:
        return ReplicaGroup(devices)
    return ReplicaGroup(devices, tf.distribute.MirroredStrategy(devices))


def describe_devices(group: ReplicaGroup) -> str:
    specs = map(tf.DeviceSpec.from_string, group.devices)
    return ", ".join(f"{spec.device_type}:{spec.device_index}" for spec in specs)


@contextlib.contextmanager
def explaining_device_errors(group: ReplicaGroup, timeout: float) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise UsageError(
            f"{describe_devices(group)} is out of memory. Lower num_envs, the size of a minibatch "
            "or muzero.replay_size, or raise optimizer.chunks."
        ) from error
    except _LOST_PEER_ERRORS as error:
        if group.workers == 1:
            raise
        raise ClusterError(
            f"Another worker of the cluster has died, or was silent for {timeout:g} s "
            "(cluster_timeout). The last checkpoint is intact: start all the workers again with "
            "`rlapp train --resume RUN_DIR`."
        ) from error


def _local_devices(kind: str, count: int) -> list[str]:
    if kind == "CPU" and count > 1:
        with contextlib.suppress(RuntimeError):  # TensorFlow is running, and its devices stand.
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0],
                [tf.config.LogicalDeviceConfiguration() for _ in range(count)],
            )
    found = [device.name for device in tf.config.list_logical_devices(kind)]
    if len(found) < count:
        mend = "Lower it." if kind == "GPU" else "Train before any other use of TensorFlow."
        raise UsageError(f"replicas is {count}, but TensorFlow has {len(found)} {kind}. {mend}")
    return found[:count]


def _join(config: Config, cluster: Cluster, kind: str) -> ReplicaGroup:
    """The strategy takes every visible GPU of a worker, or else its one CPU device."""
    gpus = tf.config.get_visible_devices("GPU") if kind == "GPU" else []
    if config.replicas > max(len(gpus), 1):
        raise UsageError(
            f"replicas is {config.replicas}, but in a cluster each replica of a worker needs a "
            f"GPU, and this one has {len(gpus)}. On CPUs, start more workers instead."
        )
    options = tf.distribute.experimental.CommunicationOptions(
        timeout_seconds=config.cluster_timeout
    )
    try:
        tf.config.set_visible_devices(gpus[: config.replicas], "GPU")
        strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except tf.errors.OpError as error:
        raise ClusterError(f"TensorFlow could not form the cluster: {error.message}") from None
    except RuntimeError as error:
        raise UsageError(
            "A cluster can only be joined before any other use of TensorFlow, so once a process."
        ) from error
    return ReplicaGroup(
        strategy.extended.worker_devices, strategy, cluster.worker, len(cluster.addresses)
    )
