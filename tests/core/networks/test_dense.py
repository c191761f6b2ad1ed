import numpy as np
import pytest
import tensorflow as tf

from rlapp.core.networks.dense import Dense, quick_gradients, rms_normalized


def traced_gradients(layer, device, xla):
    @tf.function(jit_compile=xla, autograph=False)
    def gradients(x, upstream):
        sources = [x, layer.kernel.value, layer.bias.value]
        with quick_gradients(device), tf.GradientTape() as tape:
            tape.watch(sources)
            y = layer(x)
        return [y, *tape.gradient(y, sources, upstream)]

    return gradients


@pytest.mark.parametrize(
    ("batch", "inputs", "units"),
    [([6], 3, 7), ([6], 7, 3), ([6], 5, 5), ([6], 5, 1), ([6, 2], 3, 7), ([2, 3, 4], 7, 3)],
)
def test_outputs_and_gradients_equal_numpys(batch, inputs, units):
    rng = np.random.default_rng(0)
    shapes = [(*batch, inputs), (*batch, units), (inputs, units), (units,)]
    x, upstream, kernel, bias = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    layer = Dense(units, "tanh")
    layer.build(x.shape)
    layer.set_weights([kernel, bias])

    y = np.tanh(x @ kernel + bias)
    inner = upstream * (1 - y**2)
    rows = inner.reshape(-1, units)
    expected = [y, inner @ kernel.T, x.reshape(-1, inputs).T @ rows, rows.sum(axis=0)]
    found = traced_gradients(layer, "/CPU:0", xla=True)(x, upstream)
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("device", "xla", "expected"),
    [("/CPU:0", True, True), ("/CPU:0", False, False), ("/GPU:0", True, False)],
)
def test_only_xla_on_a_cpu_transposes_first(device, xla, expected):
    layer, spec = Dense(4), tf.TensorSpec([2, 4])
    layer.build(spec.shape)
    graph = traced_gradients(layer, device, xla).get_concrete_function(spec, spec).graph
    assert ("XlaOptimizationBarrier" in {op.type for op in graph.get_operations()}) == expected


@pytest.mark.parametrize("xla", [False, True])
def test_the_normalisation_and_its_gradient_equal_their_closed_forms(xla):
    @tf.function(jit_compile=xla, autograph=False)
    def normalize(x, upstream):
        with quick_gradients("/CPU:0"), tf.GradientTape() as tape:
            tape.watch(x)
            y = rms_normalized(x)
        return y, tape.gradient(y, x, upstream)

    x, upstream = np.random.default_rng(0).normal(0, 3, (2, 6, 5)).astype(np.float32)
    size = np.sqrt(np.square(x).mean(1, keepdims=True))
    y = x / size
    gradient = (upstream - y * (upstream * y).mean(1, keepdims=True)) / size
    np.testing.assert_allclose(normalize(x, upstream), [y, gradient], atol=1e-5)
