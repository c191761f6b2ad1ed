"""Fits TensorFlow's threads and kernels on a CPU to a run, before their first use."""

import contextlib
import functools
import os
import platform
import sys

from rlapp.configs.schema import Config
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import convolved_images
from rlapp.system.processes import available_cores
from rlapp.system.tf_import import added_flag, import_tensorflow

_MOST_WORK_FOR_ONE_THREAD = 2**22  # Multiply-adds in a layer. Below it, handing over costs more.
_MOST_WORK_BESIDE_THE_KERNEL = 2**27  # Above it, acting and targets gain more from threads.
_LEAST_CHANNELS_FOR_ONEDNN = 32
_IN_ORDER = (
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED "
    "--xla_cpu_enable_concurrency_optimized_scheduler=false"
)


def prefer_fast_convolutions(config: Config, description: EnvDescription) -> None:
    """Turns on oneDNN, which TensorFlow does unasked only on newer Intel processors.

    Call it before `import_tensorflow`.
    """
    images = convolved_images(description, config).values()
    is_wide = config.network.channels >= _LEAST_CHANNELS_FOR_ONEDNN
    if any(image.large or is_wide for image in images) and (sys.platform, platform.machine()) == (
        "linux",
        "x86_64",
    ):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def set_threads(
    config: Config,
    description: EnvDescription | None,
    in_cluster: bool = False,
    has_kernel: bool = False,
) -> None:
    """Chooses TensorFlow's threads by a fixed rule, unless it is already running."""
    threads = config.threads
    has_images = description is not None and convolved_images(description, config)
    layer_work = config.minibatch_size * max(config.network.hidden, default=0) ** 2
    is_dense = not has_images and config.network.encoder in ("auto", "dense")
    if has_kernel and is_dense and layer_work <= _MOST_WORK_BESIDE_THE_KERNEL:
        threads = 1  # The others are the native kernel's, and two pools would hinder each other.
    elif threads == "auto":
        threads = available_cores() if has_images or layer_work > _MOST_WORK_FOR_ONE_THREAD else 1
    threading = import_tensorflow().config.threading
    with contextlib.suppress(RuntimeError):
        threading.set_intra_op_parallelism_threads(threads)
        threading.set_inter_op_parallelism_threads(config.replicas + in_cluster + config.overlap)


@functools.cache
def tune_xla() -> None:
    """With one thread, has XLA run its kernels in order, not hand them to a pool of one.

    It changes no result. Call it once the devices are set, and before anything is compiled.
    """
    tf = import_tensorflow()
    # XLA ends the process on a flag that it does not know, so only tried versions get these.
    known = tf.__version__.startswith("2.22.") and "scheduler" not in os.getenv("XLA_FLAGS", "")
    if known and tf.config.threading.get_intra_op_parallelism_threads() == 1:
        with added_flag("XLA_FLAGS", _IN_ORDER), tf.device("/CPU:0"):
            # XLA reads its flags when it first compiles.
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))
