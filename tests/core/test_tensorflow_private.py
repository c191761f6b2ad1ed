"""What rlapp relies on outside TensorFlow's public API still holds."""

import re
import tomllib

import numpy as np
import pytest
import tensorflow as tf
from packaging.requirements import Requirement

from rlapp.core import tensorflow_private as private
from tests.processes import ROOT


@pytest.mark.parametrize("xla", [False, True])
def test_xla_is_told_from_a_plain_graph(xla):
    assert bool(tf.function(private.is_tracing_for_xla, jit_compile=xla)()) == xla


def test_a_barrier_keeps_values_and_reaches_xla():
    guarded, x = tf.function(private.optimization_barrier, jit_compile=True), tf.range(3.0)
    np.testing.assert_array_equal(guarded(x), [0, 1, 2])
    assert "opt-barrier" in guarded.experimental_get_compiler_ir(x)(stage="hlo")


def test_a_variable_can_be_made_in_any_trace_and_brings_no_other():
    made = []

    @tf.function(jit_compile=True)
    def add(x):
        made.append(private.zeros_variable(x.shape[0], "/CPU:1"))
        made[-1].assign_add(x)

    with tf.device("/CPU:1"):
        for size in (1, 2, 2):
            add(tf.ones(size))
    assert [variable.numpy().tolist() for variable in made] == [[1], [2, 2]]
    assert made[0].device.endswith("CPU:1")


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build has no GPU kernels")
def test_gpu_kernels_are_listed_without_a_gpu():
    assert private.gpu_kernels("MatMul")
    assert not private.gpu_kernels("StringJoin")


def test_op_tracebacks_are_left_out_only_for_a_while():
    def has_traceback():
        graph = tf.function(tf.sin).get_concrete_function(tf.TensorSpec([])).graph
        return bool(graph.get_operations()[1].traceback)

    with private.without_op_tracebacks():
        assert not has_traceback()
    assert has_traceback()


def test_the_graph_optimizer_is_off_only_for_a_while():
    def there_and_back():
        """The optimizer folds the two constants. Without it, float32 rounds the 1 away."""
        return float(tf.function(lambda x: (x + 1e9) + -1e9)(tf.constant(1.0)))

    with private.without_graph_optimizer():
        assert there_and_back() == 0
    assert there_and_back() == 1


def test_no_other_module_uses_a_private_api():
    users = {
        path.name
        for folder in ("rlapp", "agents", "envs", "configs", "examples")
        for path in (ROOT / folder).rglob("*.py")
        if re.search(
            r"\b(tensorflow|keras)\.(python|compiler|core|src)\b|\btf\._(?!_version)",
            path.read_text(),
        )
    }
    assert users == {"tensorflow_private.py"}


def test_tensorflow_is_capped_at_the_version_that_is_tested():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [allowed] = [r.specifier for r in map(Requirement, listed) if r.name == "tensorflow"]
    major, minor, _ = tf.__version__.split(".", 2)
    assert tf.__version__ in allowed
    assert f"{major}.{int(minor) + 1}.0" not in allowed
