"""Imports TensorFlow quickly and quietly, with XLA's compile cache in place."""

import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType

from rlapp.system.compile_cache import compile_cache_flag

logger = logging.getLogger(__name__)
_LIBRARY_PREFIXES = ("TF_", "XLA_", "JAX_", "CUDA_", "KERAS_", "ONEDNN_", "OMP_", "OPENBLAS_")
_after_import: list[Callable[[], None]] = []
_imported_with: dict[str, str] | None = None  # Between `import_ahead` and `import_tensorflow`.


def is_verbose() -> bool:
    """Whether the user wants to hear from TensorFlow itself."""
    return logger.isEnabledFor(logging.DEBUG)


def set_library_defaults() -> None:
    """Neither TensorFlow nor JAX is to take most of a GPU's memory at once, or to chatter.

    JAX sets the log level of both when it is imported, so call this before any user's module.
    """
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not is_verbose():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


class ImportedTooEarly(BaseException):
    """Variables that TensorFlow reads as it is imported have changed since `import_ahead`."""


def import_ahead(*modules: str) -> None:
    """Imports modules that import TensorFlow, without starting it, so that it can be forked."""
    global _imported_with
    os.environ["KERAS_BACKEND"] = "tensorflow"
    set_library_defaults()
    with silenced_stderr(), _no_garbage_collection():
        for module in modules:
            importlib.import_module(module)
    _imported_with = _library_variables()


def import_tensorflow() -> ModuleType:
    """Imports TensorFlow. If the program has imported it already, its choices stand."""
    global _imported_with
    if _imported_with is None and "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    if _imported_with not in (None, _library_variables()):
        raise ImportedTooEarly
    verbose, _imported_with = is_verbose(), None
    os.environ["KERAS_BACKEND"] = "tensorflow"
    set_library_defaults()
    quiet = contextlib.nullcontext() if verbose else silenced_stderr()
    with quiet, added_flag("TF_XLA_FLAGS", compile_cache_flag()), _no_garbage_collection():
        import tensorflow as tf

        tf.config.list_physical_devices()  # TensorFlow reads its flags, and finds GPUs, here.
    if not verbose:
        tf.get_logger().setLevel(logging.ERROR)
    for prepare in _after_import:
        prepare()
    return tf


def _library_variables() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key.startswith(_LIBRARY_PREFIXES)}


@contextlib.contextmanager
def if_imported(prepare: Callable[[], None]) -> Iterator[None]:
    """Should TensorFlow be imported meanwhile, `prepare` is called before it can be used."""
    _after_import.append(prepare)
    try:
        yield
    finally:
        _after_import.remove(prepare)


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
def added_flag(variable: str, flag: str) -> Iterator[None]:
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
