"""Finds what would end a run on a GPU, on a machine that has none.

An op without a GPU kernel runs on the host instead, unless it touches a variable on the GPU.
"""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from rlapp.core.tensorflow_private import gpu_kernels


def can_audit() -> bool:
    """TensorFlow's Linux builds list their GPU kernels even where there is no GPU."""
    return bool(gpu_kernels("ResourceGather"))


def gpu_faults(function: Any) -> list[str]:
    """What cannot run on a GPU in a concrete function, or in those that it calls."""
    faults = {
        f"the variable of shape {variable.shape} is int32, which TensorFlow keeps on the host"
        for variable in function.variables
        if variable.dtype == tf.int32
    }
    graph = function.graph.as_graph_def()
    for node in _outside_xla(graph.node, {f.signature.name: f for f in graph.library.function}):
        touches_a_variable = "Resource" in node.op or "Variable" in node.op
        if touches_a_variable and not any(_fits(node, kernel) for kernel in gpu_kernels(node.op)):
            types = (f"{k}={tf.as_dtype(v.type).name}" for k, v in node.attr.items() if v.type)
            faults.add(f"{node.op}({', '.join(sorted(types))}) has no GPU kernel")
    return sorted(faults)


def _outside_xla(nodes: Any, unvisited: dict[str, Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for value in node.attr.values():
            for called in (value.func, *value.list.func):
                function = unvisited.pop(called.name, None)
                if function is not None and not function.attr["_XlaMustCompile"].b:
                    yield from _outside_xla(function.node_def, unvisited)


def _fits(node: Any, kernel: Any) -> bool:
    limits = kernel.constraint
    return all(node.attr[limit.name].type in limit.allowed_values.list.type for limit in limits)
