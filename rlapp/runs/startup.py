"""Starts TensorFlow: quietly, and with its threads and devices set before their first use."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from types import ModuleType

from rlapp.configs.schema import Config
from rlapp.core.spaces import EnvDescription
from rlapp.core.vision import convolved_images
from rlapp.envs.hosted.pool import available_cores
from rlapp.runs.compile_cache import compile_cache_flag

_WIDEST_SMALL_LAYER = 128  # Up to here, a second thread costs more than it computes.


def import_tensorflow(verbose: bool = False) -> ModuleType:
    """Imports TensorFlow. If the program has imported it already, its choices stand."""
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    quiet = contextlib.nullcontext() if verbose else silenced_stderr()
    with quiet, _added_flag("TF_XLA_FLAGS", compile_cache_flag()):
        import tensorflow as tf

        tf.config.list_physical_devices()  # TensorFlow reads its flags, and finds GPUs, here.
    if not verbose:
        tf.get_logger().setLevel(logging.ERROR)
    return tf


def set_threads(
    config: Config, description: EnvDescription | None, in_cluster: bool = False
) -> None:
    """Chooses TensorFlow's threads by a fixed rule, unless it is already running."""
    threads = config.threads
    if threads == "auto":
        widest = max(config.network.hidden, default=0)
        small = widest <= _WIDEST_SMALL_LAYER and not (
            description and convolved_images(description, config)
        )
        threads = 1 if small else available_cores()
    threading = import_tensorflow().config.threading
    with contextlib.suppress(RuntimeError):
        threading.set_intra_op_parallelism_threads(threads)
        threading.set_inter_op_parallelism_threads(config.replicas + in_cluster)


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
