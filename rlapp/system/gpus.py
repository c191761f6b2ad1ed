"""Whether to use a GPU, and how exactly it multiplies."""

import contextlib
from collections.abc import Iterator

from rlapp.errors import UsageError
from rlapp.system.tf_import import import_tensorflow

DEVICES = ("auto", "cpu", "gpu")
_may_hide = False


def allow_hiding_gpus() -> None:
    """Hiding lasts for the whole process, so it is only for a process that is rlapp's alone."""
    global _may_hide
    _may_hide = True


def require_device(device: str) -> None:
    if device not in DEVICES:
        raise UsageError(f"device is {device!r}, but should be 'auto', 'cpu' or 'gpu'.")


def usable_gpus(device: str) -> int:
    """How many GPUs `device` leaves to use. Call it before TensorFlow's first op."""
    require_device(device)
    config = import_tensorflow().config
    if device != "cpu":
        return len(config.get_visible_devices("GPU"))
    if _may_hide:  # Or TensorFlow would take memory on each, even with nothing placed there.
        with contextlib.suppress(RuntimeError):  # The user's own module has used it already.
            config.set_visible_devices([], "GPU")
    return 0


def device_kind(device: str) -> str:
    """`GPU` or `CPU`."""
    if usable_gpus(device):
        return "GPU"
    if device == "gpu":
        raise UsageError(
            "TensorFlow sees no GPU. Install the `gpu` extra and the driver, or use --device cpu."
        )
    return "CPU"


def split_cpu(count: int) -> None:
    """Has the CPU count as several devices, unless TensorFlow is running already."""
    config = import_tensorflow().config
    with contextlib.suppress(RuntimeError):
        parts = [config.LogicalDeviceConfiguration() for _ in range(count)]
        config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], parts)


@contextlib.contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """A program that has turned TF32 off keeps it off."""
    experimental = import_tensorflow().config.experimental
    before = experimental.tensor_float_32_execution_enabled()
    experimental.enable_tensor_float_32_execution(before and allowed)
    try:
        yield
    finally:
        experimental.enable_tensor_float_32_execution(before)
