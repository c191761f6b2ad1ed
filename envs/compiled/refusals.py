"""Finds what in a user's ops would not compile, or would spoil an exact resume."""

import re
from typing import Any

import tensorflow as tf

from rlapp.core.compilation import traced
from rlapp.core.randomness import make_key
from rlapp.envs.compiled.batch import CompiledBatch
from rlapp.envs.faults import CompileError

# By a pattern of ops' names: what they are, and what to do.
_REFUSED = {
    "PyFunc": "calls Python (`tf.numpy_function` or `tf.py_function`). Write that as `tf` ops",
    "^(Random|Multinomial|Rng|Stateful(?!Partitioned)|TruncatedNormal|Parameterized)": (
        "draws random numbers that no seed decides. Use `tf.random.stateless_*`, with `key`"
    ),
    "^(Assign|ResourceScatter|ResourceStridedSliceAssign)": (
        "changes a `tf.Variable`. Keep all that changes in the state"
    ),
}


def require_compilable(batch: CompiledBatch, xla: bool) -> None:
    """With `xla`, it also compiles one step."""
    name = batch.rules.name
    for op in sorted({node.op for node in _nodes(batch)}):
        for pattern, cause in _REFUSED.items():
            if re.search(pattern, op):
                raise CompileError(f"{name} cannot be compiled: its op {op} {cause}.")
    if not xla:
        return
    key = make_key(0, "trial")
    try:
        drawn = tf.nest.map_structure(lambda x: x[0], batch.draw(key, 1))
        # The state is an argument, or XLA would take it for a constant and accept any shape.
        traced(batch.step, xla=True)(batch.reset(key), batch.any_action(), drawn)
    except tf.errors.OpError as error:
        unsupported = re.search(r"unsupported operations.*?: (\w+) \(", error.message, re.DOTALL)
        cause = error.message.strip().splitlines()[0]
        cause = f"XLA has no kernel for its op {unsupported[1]}" if unsupported else cause
        raise CompileError(
            f"{name} cannot be compiled: {cause}.\n"
            "Use other ops, with shapes that do not depend on values, or add `--set xla=never`."
        ) from error


def calls_libraries(batch: CompiledBatch) -> bool:
    """Whether the XLA code from JAX calls out, as to LAPACK. TensorFlow may lack that library."""
    modules = (node.attr["module"].s for node in _nodes(batch) if node.op == "XlaCallModule")
    return any(b"custom_call" in module for module in modules)


def _nodes(batch: CompiledBatch) -> list[Any]:
    graph = batch.trial.graph.as_graph_def()
    return [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
