"""What XLA compiles. The rule is fixed, never timed, because it changes the rounding."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import convolved_images


def traced(function: Callable[..., Any], xla: bool) -> Any:
    """A graph function. AutoGraph is off: loops are explicit, and tracing is faster without it."""
    return tf.function(function, autograph=False, jit_compile=xla)


def is_gpu(device: str) -> bool:
    return tf.DeviceSpec.from_string(device).device_type == "GPU"


def host_of(device: str) -> str:
    """The CPU beside a GPU."""
    spec = tf.DeviceSpec.from_string(device)
    return spec.replace(device_type="CPU", device_index=0).to_string() if is_gpu(device) else device


def uses_xla(description: EnvDescription, config: Config, device: str, learning: bool) -> bool:
    """Whether to compile acting or `learning`.

    On a CPU, XLA's convolutions are slower than TensorFlow's own kernels. Only when acting on
    small images does its lower overhead make up for that.
    """
    if config.xla != "auto":
        return config.xla == "always"
    images = convolved_images(description, config).values()
    if is_gpu(device):
        return True
    return not any(learning or image.large for image in images)
