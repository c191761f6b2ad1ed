"""Every use of TensorFlow that is outside its public API.

Any release may change these, so pyproject.toml caps TensorFlow at the versions tested. Run
tests/core/test_tensorflow_private.py on a new one before raising the cap.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow.python.eager import context, record
from tensorflow.python.framework import config, convert_to_constants, kernels, ops
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

# TensorFlow's `Hash64` of the mangled name of `DeviceCompiler<LocalExecutable, LocalClient>`.
_XLA_COMPILER_TYPE = 0x6B406BD7CBE180FF


def is_tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_op_determinism_enabled() -> bool:
    """By `TF_DETERMINISTIC_OPS`, or by `enable_op_determinism`."""
    return config.is_op_determinism_enabled()


def optimization_barrier(x: tf.Tensor) -> tf.Tensor:
    """`x`, with no rewrite of XLA's reaching across it."""
    return xla.optimization_barrier(x)[0]


def with_gradient(
    forward: Callable[..., tf.Tensor], inputs: list[tf.Tensor], backward: Callable[..., Any]
) -> tf.Tensor:
    """`forward(*inputs)`, whose gradients the tapes take from `backward`.

    `tf.custom_gradient` would also register them for good, and so keep each run's graphs alive.
    """
    with record.stop_recording():
        output = forward(*inputs)
    record.record_operation("CustomGradient", [output], inputs, backward)
    return output


def is_recorded(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether an open tape would follow an op on any of them."""
    return record.should_record_backprop(list(tensors))


def xla_ffi_api() -> ctypes.c_void_p:
    """What a library needs to give XLA new calls."""
    for path in Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"):
        if find := getattr(ctypes.CDLL(str(path)), "XLA_FFI_GetApi", None):
            find.restype = ctypes.c_void_p
            return ctypes.c_void_p(find())
    raise OSError("this build of TensorFlow takes no native kernels")


def custom_call(name: str, inputs: list[tf.Tensor], shapes: list[Any]) -> list[tf.Tensor]:
    """A call that a library gave XLA, on a CPU. Its results are float32, of these `shapes`."""

    def type_of(shape: Any, dtype: tf.DType = tf.float32) -> str:
        return f"tensor<{'x'.join(map(str, shape))}x{'i32' if dtype == tf.int32 else 'f32'}>"

    taken = {f"%in{index}": type_of(x.shape, x.dtype) for index, x in enumerate(inputs)}
    types, given = ", ".join(taken.values()), ", ".join(map(type_of, shapes))
    results = ", ".join(f"%out{index}" for index in range(len(shapes)))
    module = f"""func.func public @main({", ".join(map(": ".join, taken.items()))}) -> ({given}) {{
      {results} = stablehlo.custom_call @{name}({", ".join(taken)})
        {{api_version = 4 : i32, backend_config = {{}}}} : ({types}) -> ({given})
      return {results} : {given} }}"""
    dtypes = [tf.float32] * len(shapes)
    return xla.call_module(
        inputs, version=9, module=module, Tout=dtypes, Sout=shapes, platforms=["CPU"]
    )


def zeros_variable(size: int, device: str) -> tf.Variable:
    """It may be made during any trace, where `tf.Variable` is refused or brings a second trace."""
    with tf.init_scope(), tf.device(device):
        return ResourceVariable(tf.zeros([size]), trainable=False)


def with_variables_as_inputs(function: Any) -> Any:
    """A concrete function that takes the values of `function.variables` after its own inputs.

    None if it does more with them than read them.
    """
    variables = function.variables
    handles = {id(outer): inner.name for outer, inner in function.graph.captures}
    own = function.inputs[: len(function.inputs) - len(handles)]
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in (*own, *variables)]
    try:
        # Each variable becomes a constant of its handle's name, and an input then stands for that.
        frozen, graph = convert_to_constants.convert_variables_to_constants_v2_as_graph(
            function, lower_control_flow=False, aggressive_inlining=True
        )
        names = [*(x.name for x in frozen.inputs), *(handles[id(x.handle)] for x in variables)]
        outputs = [x.name for x in frozen.outputs]

        def pure(*inputs: tf.Tensor) -> list[tf.Tensor]:
            given = dict(zip(names, inputs, strict=True))
            return tf.graph_util.import_graph_def(graph, given, outputs, name="")

        return tf.function(pure, autograph=False).get_concrete_function(*specs)
    except (ValueError, KeyError, tf.errors.OpError):
        return None


def gpu_kernels(op: str) -> list[Any]:
    """The `KernelDef` of each way in which a GPU can run `op`."""
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def drop_xla_programs() -> None:
    """Frees all that XLA has compiled for the CPU, which it would keep until the process ends.

    A function that is still in use is compiled again at its next call. None may be running.
    """
    for device in tf.config.list_logical_devices("CPU"):
        with tf.device(device.name):
            proto = TensorProto(dtype=tf.resource.as_datatype_enum)
            proto.resource_handle_val.add(
                device=tf.identity(0.0).device,
                container="localhost",
                name="xla_device_compiler",
                hash_code=_XLA_COMPILER_TYPE,
            )
            handle = tf.io.parse_tensor(proto.SerializeToString(), tf.resource)
            tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)
    context.context().clear_kernel_cache()


@contextlib.contextmanager
def without_op_tracebacks() -> Iterator[None]:
    """Ops do not note where they were made. For those that XLA compiles, that is never freed."""
    create = ops._create_c_op
    ops._create_c_op = functools.partial(create, extract_traceback=False)
    try:
        yield
    finally:
        ops._create_c_op = create


@contextlib.contextmanager
def without_graph_optimizer() -> Iterator[None]:
    """TensorFlow's optimizer takes seconds, which only convolutions outside XLA win back.

    The public switch acts on all threads, and has every call build its options anew.
    """
    current = context.context()
    before = current.function_call_options
    current.function_call_options = _unoptimized(before.config_proto_serialized)
    try:
        yield
    finally:
        current.function_call_options = before


@functools.cache
def _unoptimized(serialized: bytes) -> context.FunctionCallOptions:
    proto = ConfigProto.FromString(serialized)
    proto.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(config_proto=proto)
