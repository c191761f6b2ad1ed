"""Runs a stack of dense layers through dense_kernel.cc, which can use all of a CPU's cores.

XLA keeps small products on one core, as handing each to a sleeping thread costs more than it saves.
The kernel hands over once for a whole stack, to threads that are still awake from the last.
"""

import ctypes
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.compilation import is_gpu, uses_xla
from rlapp.core.tensorflow_private import custom_call, is_recorded, with_gradient, xla_ffi_api
from rlapp.spaces.description import EnvDescription
from rlapp.system.native import BuildError, load_library
from rlapp.system.processes import available_cores

logger = logging.getLogger(__name__)
ACTIVATIONS = ("linear", "tanh", "relu", "elu", "silu")  # In the kernel's order.
_WIDEST_VECTOR = 16


def kernel_threads(config: Config, description: EnvDescription, device: str = "/CPU:0") -> int:
    """The threads that the kernel may take in a run's update; 0 if the run does not use it."""
    is_wanted = config.native_kernels and config.optimizer.precision == "float32"
    is_wanted &= not is_gpu(device) and uses_xla(description, config, device, learning=True)
    if not (is_wanted and install()):
        return 0
    return available_cores() if config.threads == "auto" else config.threads


@functools.cache
def install() -> bool:
    try:
        api = xla_ffi_api()
        library = load_library(Path(__file__).with_suffix(".cc"), tf.sysconfig.get_include())
        library.install.restype = ctypes.c_bool
        if not library.install(api):
            raise BuildError("XLA refused it")
    except (BuildError, OSError) as error:
        logger.warning("Updates use XLA, not the faster native kernel, as %s.", error)
        return False
    return True


def native_stack(
    inputs: tf.Tensor,
    weights: Sequence[tf.Tensor],
    layers: Sequence[tuple[str, bool]],
    threads: int,
    plain: Callable[..., tf.Tensor],
) -> tf.Tensor:
    """`[B, I]` through layers that are each an activation and whether it is normalised first.

    `weights` are the kernel and bias of each. `plain(inputs, *weights)` is the same in TensorFlow.
    """
    rows, sources, kept = inputs.shape[0], [inputs, *weights], []
    # Asked of all tapes at once, so that each makes the same call, and XLA keeps only one.
    of_input, of_weights = is_recorded([inputs]), is_recorded(weights)
    plan, shapes = [threads, of_input, of_weights, len(layers)], []
    for kernel, (activation, normalized) in zip(weights[::2], layers, strict=True):
        plan += [ACTIVATIONS.index(activation), normalized]
        copies = 2 if normalized or activation == "silu" else 1  # Their gradients need the sums.
        shapes.append((copies * rows, -(-kernel.shape[1] // _WIDEST_VECTOR) * _WIDEST_VECTOR))
    arguments = [tf.constant(list(map(int, plan))), *sources]

    def forward(*_: tf.Tensor) -> tf.Tensor:
        shape = (rows, weights[-1].shape[0])
        outputs, *rest = custom_call("rlapp_dense_forward", arguments, [shape, *shapes])
        kept.extend(rest)
        return outputs

    def backward(upstream: tf.Tensor) -> list[Any]:
        upstream = tf.ensure_shape(tf.convert_to_tensor(upstream), (rows, weights[-1].shape[0]))
        if is_recorded([upstream, *sources]):  # A loss that holds a gradient needs that one's too.
            with tf.GradientTape() as tape:
                tape.watch(sources)
                outputs = plain(*sources)
            return tape.gradient(outputs, sources, upstream)
        wanted = [of_input, *[of_weights] * len(weights)]
        sizes = [x.shape for x, is_wanted in zip(sources, wanted, strict=True) if is_wanted]
        found = iter(custom_call("rlapp_dense_backward", [*arguments, *kept, upstream], sizes))
        return [next(found) if is_wanted else None for is_wanted in wanted]

    return with_gradient(forward, sources, backward)
