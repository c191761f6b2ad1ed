"""How each format is written, and how it is run in its own runtime."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rlapp.spaces.description import Arrays
from rlapp.system.tf_import import import_tensorflow

Model: TypeAlias = Callable[[Arrays], Arrays]

_SIGNATURE_KEY = "serving_default"
_ONNX_OPSET = 17


class Format(NamedTuple):
    title: str
    runtime: str
    modules: tuple[str, ...]  # What it needs of the `export` extra.
    write: Callable[[Any, Path], None]  # Takes a `tf.function` with an input signature.
    load: Callable[[Path], Model]
    holds_search: bool = False


def _write_saved_model(function: Any, path: Path) -> None:
    tf = import_tensorflow()
    concrete = function.get_concrete_function()
    root = tf.Module()
    root.weights = list(concrete.variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(path), {_SIGNATURE_KEY: concrete}, options)


def _load_saved_model(path: Path) -> Model:
    loaded = import_tensorflow().saved_model.load(str(path))

    def run(inputs: Arrays) -> Arrays:
        outputs = loaded.signatures[_SIGNATURE_KEY](**inputs)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    return run


def _write_onnx(function: Any, path: Path) -> None:
    import tf2onnx

    model, _ = tf2onnx.convert.from_function(
        function, function.input_signature, _ONNX_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
    )
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    path.write_bytes(model.SerializeToString())


def _erfc(graph: Any, node: Any, name: str, arguments: list[Any]) -> None:
    """Rewrites erfc(x) as 1 - erf(x). Keras's GELU uses it, and tf2onnx has no rule for it."""
    one = graph.make_const(f"{name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _load_onnx(path: Path) -> Model:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _write_litert(function: Any, path: Path) -> None:
    tf = import_tensorflow()
    # Only a SavedModel carries the names of the inputs and outputs through the converter.
    with tempfile.TemporaryDirectory() as folder:
        _write_saved_model(function, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        path.write_bytes(converter.convert())


def _load_litert(path: Path) -> Model:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner(_SIGNATURE_KEY)
    return lambda inputs: runner(**inputs)


FORMATS = {
    "saved_model": Format(
        "SavedModel", "TensorFlow", (), _write_saved_model, _load_saved_model, holds_search=True
    ),
    "onnx": Format("ONNX", "ONNX Runtime", ("tf2onnx", "onnxruntime"), _write_onnx, _load_onnx),
    "litert": Format("LiteRT", "LiteRT", ("ai_edge_litert",), _write_litert, _load_litert),
}
