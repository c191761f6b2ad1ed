"""Starts TensorFlow: quietly, and with its threads and devices set before their first use."""

import contextlib
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator
from types import ModuleType

from rlapp.configs.schema import Config
from rlapp.core.spaces import EnvDescription
from rlapp.core.vision import convolved_images
from rlapp.envs.hosted.pool import available_cores
from rlapp.runs.compile_cache import compile_cache_flag

_MOST_WORK_FOR_ONE_THREAD = 2**22  # Multiply-adds in a layer. Below it, handing over costs more.
_IN_ORDER = (
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED "
    "--xla_cpu_enable_concurrency_optimized_scheduler=false"
)


def import_tensorflow(verbose: bool = False) -> ModuleType:
    """Imports TensorFlow. If the program has imported it already, its choices stand."""
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    quiet = contextlib.nullcontext() if verbose else silenced_stderr()
    with quiet, _added_flag("TF_XLA_FLAGS", compile_cache_flag()), _no_garbage_collection():
        import tensorflow as tf

        tf.config.list_physical_devices()  # TensorFlow reads its flags, and finds GPUs, here.
    if not verbose:
        tf.get_logger().setLevel(logging.ERROR)
    return tf


def prefer_fast_convolutions(config: Config, description: EnvDescription) -> None:
    """Turns on oneDNN, which TensorFlow does unasked only on newer Intel processors.

    Call it before `import_tensorflow`.
    """
    has_large_images = any(i.large for i in convolved_images(description, config).values())
    if has_large_images and (sys.platform, platform.machine()) == ("linux", "x86_64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def set_threads(
    config: Config, description: EnvDescription | None, in_cluster: bool = False
) -> None:
    """Chooses TensorFlow's threads by a fixed rule, unless it is already running."""
    threads = config.threads
    if threads == "auto":
        has_images = description is not None and convolved_images(description, config)
        layer_work = config.minibatch_size * max(config.network.hidden, default=0) ** 2
        threads = available_cores() if has_images or layer_work > _MOST_WORK_FOR_ONE_THREAD else 1
    threading = import_tensorflow().config.threading
    with contextlib.suppress(RuntimeError):
        threading.set_intra_op_parallelism_threads(threads)
        threading.set_inter_op_parallelism_threads(config.replicas + in_cluster)


def tune_xla() -> None:
    """With one thread, has XLA run its kernels in order, not hand them to a pool of one.

    It changes no result. Call it once the devices are set, and before anything is compiled.
    """
    tf = import_tensorflow()
    # XLA ends the process on a flag that it does not know, so only tried versions get these.
    known = tf.__version__.startswith("2.22.") and "scheduler" not in os.getenv("XLA_FLAGS", "")
    if known and tf.config.threading.get_intra_op_parallelism_threads() == 1:
        with _added_flag("XLA_FLAGS", _IN_ORDER), tf.device("/CPU:0"):
            # XLA reads its flags when it first compiles.
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))


@contextlib.contextmanager
def silenced_stderr() -> Iterator[None]:
    """TensorFlow's libraries write some lines before they read their log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def _added_flag(variable: str, flag: str) -> Iterator[None]:
    """Only for a while, so that child processes do not inherit it."""
    before = os.environ.get(variable)
    os.environ[variable] = f"{before or ''} {flag}".strip()
    try:
        yield
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """An import makes many objects and no garbage, so collecting during it only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # Nor need any later collection look through them.
        if was_enabled:
            gc.enable()
