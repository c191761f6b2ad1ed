"""The native kernel against TensorFlow's own ops. docs/contributing.md runs it under sanitizers."""

import threading
import time

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf

from rlapp.core.networks.dense import Dense, quick_gradients
from rlapp.core.networks.dense_kernel import ACTIVATIONS, install
from rlapp.core.networks.subnetwork import chain


@pytest.fixture(autouse=True)
def _kernel():
    if not install():
        pytest.skip("There is no C++ compiler.")


def stack_of(widths, kinds, rng):
    layers = []
    for inputs, units, (activation, normalized) in zip(widths, widths[1:], kinds, strict=False):
        layers.append(layer := Dense(units, activation, kernel_initializer="zeros"))
        layer.normalized = normalized
        layer.build([None, inputs])
        layer.set_weights([rng.normal(0, inputs**-0.5, (inputs, units)), rng.normal(0, 0.5, units)])
    return layers


def by_tensorflow(layers):
    def forward(x):
        for layer in layers:
            x = tf.tensordot(x, layer.kernel.value, 1) + layer.bias.value
            if layer.normalized:
                x *= tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-5)
            x = layer.activation(x)
        return x

    return forward


def differentiated(forward, layers, threads=2, of_input=True, of_weights=True, xla=True):
    def run(x, upstream):
        weights = [w.value for layer in layers for w in layer.weights]
        sources = [x] * of_input + weights * of_weights
        tape = tf.GradientTape(watch_accessed_variables=False)
        with quick_gradients("/CPU:0", threads), tape:
            tape.watch(sources)
            y = forward(x)
        return [y, *tape.gradient(y, sources, upstream)]

    return tf.function(run, jit_compile=True, autograph=False) if xla else run


def calls_in(function, *arguments):
    graph = function.get_concrete_function(*arguments).graph
    return sum(op.type == "XlaCallModule" for op in graph.get_operations())


def random_case(seed, batch=None, widths=None):
    rng = np.random.default_rng(seed)
    sizes = [1, 2, 3, 15, 16, 17, 33, 64, 70, 129, 300]
    widths = widths or rng.choice(sizes, rng.integers(2, 6)).tolist()
    batch = batch or [[1], [5], [31], [64], [257], [1100], [7, 9]][seed % 7]
    kinds = [(str(rng.choice(ACTIVATIONS)), n > 2 and rng.random() < 0.4) for n in widths[1:]]
    x, upstream = (tf.constant(rng.normal(size=[*batch, widths[n]]), tf.float32) for n in (0, -1))
    return stack_of(widths, kinds, rng), x, upstream


@pytest.mark.parametrize("seed", range(42))
def test_outputs_and_gradients_equal_tensorflows(seed):
    layers, x, upstream = random_case(seed)
    wanted = {"of_input": seed % 3 != 0, "of_weights": seed % 3 != 1}
    native = differentiated(chain(chain(*layers[:1]), *layers[1:]), layers, **wanted)
    expected = differentiated(by_tensorflow(layers), layers, xla=False, **wanted)(x, upstream)
    assert calls_in(native, x, upstream) == 2
    for mine, theirs in zip(native(x, upstream), expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max() + 1e-7)


@pytest.mark.parametrize(
    ("activation", "exact"),
    [
        ("tanh", np.tanh),
        ("elu", lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
        ("silu", lambda x: x * np.exp(-np.logaddexp(0, -x))),
    ],
)
def test_activations_are_right_to_a_few_last_bits_at_every_size(activation, exact):
    sizes = np.geomspace(1e-20, 1e20, 4000).astype(np.float32)
    x = np.concatenate([sizes, -sizes, np.linspace(-100, 100, 4001, dtype=np.float32)])[:, None]
    (layer,) = stack_of([1, 1], [(activation, False)], np.random.default_rng(0))
    layer.set_weights([np.ones((1, 1)), np.zeros(1)])
    found = differentiated(layer, [layer])(x, x)[0]
    np.testing.assert_allclose(found, exact(x.astype(np.float64)), rtol=5e-7, atol=1e-35)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_and_infinity_go_where_tensorflows_do(activation, normalized):
    rng = np.random.default_rng(0)
    layers = stack_of([5, 19, 3], [(activation, normalized), ("linear", False)], rng)
    native, plain = (
        differentiated(f, layers, n) for f, n in ((chain(*layers), 2), (by_tensorflow(layers), 0))
    )
    first = [rng.normal(size=(9, 5)), rng.normal(size=(9, 3)), layers[0].get_weights()[0]]
    for place in range(3):
        for value in (np.nan, np.inf, -np.inf):
            x, upstream, kernel = arrays = [array.astype(np.float32) for array in first]
            arrays[place][2, 1] = value
            layers[0].kernel.assign(kernel)
            for mine, theirs in zip(native(x, upstream), plain(x, upstream), strict=True):
                finite = np.isfinite(theirs)
                np.testing.assert_array_equal(np.isfinite(mine), finite)
                np.testing.assert_allclose(mine[finite], theirs[finite], atol=1e-4)


def test_threads_and_other_callers_change_no_bit():
    layers, x, upstream = random_case(0, [1100], [40, 130, 70, 3])
    upstream *= 1e-37  # Subnormal numbers, which every thread must round alike.
    functions = [differentiated(chain(*layers), layers, threads) for threads in (1, 2, 3, 8)]
    alone, results = functions[0](x, upstream), []

    def repeat():
        results.extend(function(x, upstream) for function in functions * 10)

    callers = [threading.Thread(target=repeat) for _ in range(2)]
    for caller in callers:
        caller.start()
    repeat()
    for caller in callers:
        caller.join()
    assert len(results) == 120
    for result in results:
        for mine, first in zip(result, alone, strict=True):
            np.testing.assert_array_equal(mine, first)


def test_idle_helpers_sleep():
    layers, x, upstream = random_case(0, [1100], [40, 130, 3])
    differentiated(chain(*layers), layers, threads=4)(x, upstream)
    before = psutil.Process().cpu_times()
    time.sleep(0.5)
    assert sum(psutil.Process().cpu_times()[:2]) - sum(before[:2]) < 0.2


def _with_a_gradient_penalty(forward):
    def penalised(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return y * tf.reduce_sum(tf.square(tape.gradient(y, x)), -1, keepdims=True)

    return penalised


def _in_a_branch(forward):
    return lambda x: tf.cond(x[0, 0] < 100, lambda: forward(x), lambda: 2 * forward(x))


@pytest.mark.parametrize("use", [_with_a_gradient_penalty, _in_a_branch])
def test_what_it_cannot_differentiate_falls_to_xla(use):
    rng = np.random.default_rng(0)
    layers = stack_of([4, 8, 2], [("tanh", False), ("linear", False)], rng)
    x, upstream = (tf.constant(rng.normal(size=(6, n)), tf.float32) for n in (4, 2))
    expected = differentiated(use(by_tensorflow(layers)), layers, xla=False)(x, upstream)
    found = differentiated(use(chain(*layers)), layers)(x, upstream)
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"activation": "softplus"}, {"dtype": "mixed_bfloat16"}, {"activity_regularizer": "l2"}],
)
def test_other_layers_are_left_to_xla(options):
    layer, x = Dense(4, **options), tf.ones([2, 4])
    layer.build(x.shape)
    function = differentiated(lambda x: tf.cast(chain(layer)(x), tf.float32), [layer])
    assert calls_in(function, x, x) == 0
    assert calls_in(differentiated(keras.Sequential([layer]), [layer]), x, layer(x)) == 0


def test_an_input_of_the_wrong_width_is_refused():
    layers, _, upstream = random_case(0, [4], [5, 3])
    with pytest.raises(ValueError, match="incompatible"):
        differentiated(chain(*layers), layers)(tf.ones([4, 6]), upstream)
