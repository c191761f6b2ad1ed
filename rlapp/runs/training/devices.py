"""Chooses the devices of a run, and joins its cluster."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.networks.dense_kernel import kernel_threads
from rlapp.errors import UsageError
from rlapp.runs.cpu_tuning import set_threads, tune_xla
from rlapp.runs.distributed.cluster import Cluster, ClusterError
from rlapp.runs.training.agreement import agree_on_devices
from rlapp.runs.training.signals import StopSignals
from rlapp.spaces.description import EnvDescription
from rlapp.system.gpus import allowing_tf32, device_kind, split_cpu, usable_gpus

_Between = tf.distribute.experimental.CommunicationImplementation
# By `all_reduce`: how the devices of one machine do it, and how those of a cluster do.
_ALL_REDUCE = {
    "auto": (lambda: None, _Between.AUTO),
    "nccl": (tf.distribute.NcclAllReduce, _Between.NCCL),
    "copy": (tf.distribute.ReductionToOneDevice, _Between.RING),
}
_LOST_PEER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)


@contextlib.contextmanager
def open_devices(
    config: Config, description: EnvDescription, cluster: Cluster | None, signals: StopSignals
) -> Iterator[ReplicaGroup]:
    """The run's replicas. Within it, TensorFlow's errors about their devices are put in words."""
    has_kernel = not usable_gpus(config.device) and bool(kernel_threads(config, description))
    set_threads(config, description, cluster is not None, has_kernel)
    if cluster:
        with signals.suspended():
            agree_on_devices(cluster, config, usable_gpus(config.device))
            group = _join(config, cluster)
    else:
        devices = local_devices(_kind(config), config.replicas)
        all_reduce = _ALL_REDUCE[config.all_reduce][0]
        strategy = tf.distribute.MirroredStrategy(devices, all_reduce()) if devices[1:] else None
        group = ReplicaGroup(devices, strategy)
    tune_xla()
    with allowing_tf32(config.tf32), _explaining_errors(group, config.cluster_timeout):
        yield group


def describe_devices(group: ReplicaGroup) -> str:
    specs = map(tf.DeviceSpec.from_string, group.devices)
    return ", ".join(f"{spec.device_type}:{spec.device_index}" for spec in specs)


@contextlib.contextmanager
def _explaining_errors(group: ReplicaGroup, timeout: float) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise UsageError(
            f"{describe_devices(group)} is out of memory. Lower num_envs, the size of a minibatch "
            "or of a replay, or raise optimizer.chunks."
        ) from error
    except _LOST_PEER_ERRORS as error:
        if group.workers == 1:
            raise
        raise ClusterError(
            f"Another worker of the cluster has died, or was silent for {timeout:g} s "
            "(cluster_timeout). The last checkpoint is intact: start all the workers again with "
            "`rlapp train --resume RUN_DIR`."
        ) from error


def _kind(config: Config, in_cluster: bool = False) -> str:
    kind = device_kind(config.device)
    if config.all_reduce == "nccl" and kind == "CPU" and (in_cluster or config.replicas > 1):
        raise UsageError("all_reduce=nccl needs GPUs, and this run has none. Use all_reduce=auto.")
    return kind


def local_devices(kind: str, count: int) -> list[str]:
    if kind == "CPU" and count > 1:
        split_cpu(count)
    found = [device.name for device in tf.config.list_logical_devices(kind)]
    if len(found) < count:
        mend = "Lower it." if kind == "GPU" else "Train before any other use of TensorFlow."
        raise UsageError(f"replicas is {count}, but TensorFlow has {len(found)} {kind}. {mend}")
    return found[:count]


def _join(config: Config, cluster: Cluster) -> ReplicaGroup:
    """The strategy takes every visible GPU of a worker, or else its one CPU device."""
    gpus = tf.config.get_visible_devices("GPU") if _kind(config, in_cluster=True) == "GPU" else []
    options = tf.distribute.experimental.CommunicationOptions(
        timeout_seconds=config.cluster_timeout, implementation=_ALL_REDUCE[config.all_reduce][1]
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
