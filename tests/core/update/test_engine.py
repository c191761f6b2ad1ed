import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlapp.core.agent_factory import make_agent
from rlapp.core.networks.subnetwork import SubNetwork
from rlapp.core.update.engine import Engine
from rlapp.core.update.stages import Loss, Stage
from rlapp.errors import UsageError
from rlapp.spaces.description import EnvDescription
from tests.learners import make_config

rng = np.random.default_rng(0)
BATCH = {
    "x": tf.constant(rng.normal(size=(8, 4)), tf.float32),
    "y": tf.constant(10 * rng.normal(size=8), tf.float32),
    "weight": tf.constant([1, 1, 1, 1, 0, 0, 0, 1], tf.float32),  # Uneven between chunks.
}
IS_KERNEL = np.repeat([1, 0, 1, 0], [24, 6, 6, 1])  # Of the weights of `Regression`.
START = tf.constant(0.0)


class Regression:
    """Two sub-networks in a row, without the usual clipping or schedule unless asked."""

    def __init__(self, **settings):
        defaults = {"optimizer__max_grad_norm": 0, "ppo__learning_rate": 0.1, "steps": 1000}
        config = make_config(**defaults | settings)
        body, head = self.networks = [SubNetwork(name, config) for name in ("body", "head")]
        self._layers = body.dense("hidden", 6, "tanh"), head.head("output", 1, gain=1.0)
        self.loss(BATCH, (), START)
        networks = {"body": body, "head": head}
        self.engine = Engine(networks, [Stage(self.loss, networks)], config)
        [self.stage] = self.engine.stages
        self.variables = [v for network in self.networks for v in network.trainable.values()]

    def loss(self, batch, noise, progress):
        error = self._layers[1](self._layers[0](batch["x"]))[:, 0] - batch["y"]
        return Loss(error**2, {"error": error}, batch["weight"])

    def weights(self):
        return np.concatenate([variable.numpy().ravel() for variable in self.variables])

    def one_tape_gradient(self):
        with tf.GradientTape() as tape:
            mean = tf.reduce_mean(self.loss(BATCH, (), START).total[BATCH["weight"] > 0])
        return np.concatenate([g.numpy().ravel() for g in tape.gradient(mean, self.variables)])

    def engine_gradient(self):
        sums = self.stage.gradients(BATCH, (), START)
        return np.concatenate(list(sums.means(sums.gradients).values()))

    def step(self, batch=BATCH, progress=0.0, env_steps=1):
        self.engine.begin_update(tf.constant(progress), tf.constant(env_steps, tf.int64))
        return self.stage.apply(self.stage.gradients(batch, (), START))


@pytest.mark.parametrize("chunks", [1, 2, 8])
def test_the_tapes_and_chunks_give_one_tapes_masked_mean(chunks):
    model = Regression(optimizer__chunks=chunks)
    np.testing.assert_allclose(model.engine_gradient(), model.one_tape_gradient(), 1e-4, 1e-5)


def numpy_rule(name):
    first = second = count = 0

    def change(g):
        nonlocal first, second, count
        count += 1
        if name == "sgd":
            first = 0.5 * first + g
            return first
        if name == "rmsprop":
            second = 0.99 * second + 0.01 * g**2
            return g / np.sqrt(second)
        first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
        return first / (1 - 0.9**count) / np.sqrt(second / (1 - 0.999**count))

    return change


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "rmsprop"])
def test_optimizers_follow_their_textbook_rules(name):
    model = Regression(
        optimizer__name=name,
        optimizer__epsilon=1e-10,
        optimizer__momentum=0.5 * (name == "sgd"),
        ppo__learning_rate=0.01,
    )
    change, decay = numpy_rule(name), 0.01 * (name == "adamw") * IS_KERNEL
    for _ in range(3):
        expected = model.weights() * (1 - 0.01 * decay) - 0.01 * change(model.one_tape_gradient())
        model.step()
        np.testing.assert_allclose(model.weights(), expected, atol=2e-6)
    assert [int(o.state()["steps"]) for o in model.engine.optimizers.values()] == [3, 3]


def test_clipping_is_by_the_norm_over_all_sub_networks():
    model = Regression(optimizer__name="sgd", optimizer__max_grad_norm=0.5)
    before, gradient = model.weights(), model.one_tape_gradient()
    norms = model.step()
    norm = np.linalg.norm(gradient)
    assert norm > 1
    np.testing.assert_allclose(before - model.weights(), 0.1 * 0.5 * gradient / norm, atol=1e-6)
    assert float(norms["gradient_norm/all"]) == pytest.approx(norm, rel=1e-5)
    assert float(norms["gradient_norm/head"]) == pytest.approx(np.linalg.norm(gradient[30:]), 1e-5)


def test_a_non_finite_update_changes_nothing_and_is_counted():
    model, clean = Regression(), Regression()
    model.step(BATCH | {"y": BATCH["y"] * np.inf})
    assert (int(model.stage.steps_skipped), int(model.stage.skipped_in_a_row)) == (1, 1)
    model.step()
    clean.step()
    np.testing.assert_array_equal(model.weights(), clean.weights())
    assert (int(model.stage.steps_taken), int(model.stage.skipped_in_a_row)) == (1, 0)


def test_each_sub_network_can_have_its_own_rule_rate_and_decay():
    own = {"head": {"name": "sgd", "learning_rate": 0.02, "weight_decay": 3}}
    model = Regression(optimizer__networks=own | {"body": {"learning_rate": 0}})
    before, gradient = model.weights(), model.one_tape_gradient()
    model.step()
    np.testing.assert_array_equal(model.weights()[:30], before[:30])
    expected = before * (1 - 0.02 * 3) - 0.02 * gradient
    np.testing.assert_allclose(model.weights()[30:], expected[30:], atol=1e-6)


def test_weight_decay_reaches_only_kernels():
    description = EnvDescription(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (2,)))
    config = make_config(network__recurrent=True, optimizer__weight_decay=100)
    agent = make_agent(description, config)
    for optimizer in Engine(agent.networks, agent.stages(), config).optimizers.values():
        for variable in optimizer.variables.values():
            variable.assign(tf.ones_like(variable))
        optimizer.begin_update(1.0)
        optimizer.step(tf.zeros(optimizer.size))
        for name, variable in optimizer.variables.items():
            np.testing.assert_allclose(variable, 0.9 if "kernel" in name else 1, 1e-6, err_msg=name)
    assert {"spread/log_std", "output/bias"} < set(agent.networks["actor"].trainable)


def test_an_unknown_sub_network_is_refused():
    with pytest.raises(UsageError, match=r"optimizer\.networks\.tail.*body, head"):
        Regression(optimizer__networks={"tail": {"name": "sgd"}})


def test_warm_up_and_decay_reach_the_weights():
    model = Regression(
        optimizer__name="sgd", optimizer__schedule="cosine", optimizer__warmup_steps=400
    )
    before, gradient = model.weights(), model.one_tape_gradient()
    model.step(progress=0.5, env_steps=100)
    np.testing.assert_allclose(before - model.weights(), 0.1 * 0.5 * 0.25 * gradient, atol=1e-6)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_comes_close_to_float32(precision):
    model, exact = Regression(optimizer__precision=precision, ppo__learning_rate=1e-9), Regression()
    for _ in range(12):  # float16 overflows at first, until its loss scale has fallen.
        model.step()
    assert (int(model.stage.steps_skipped) > 0) == (precision == "float16")
    error = np.abs(model.engine_gradient() - exact.engine_gradient()).max()
    assert 0 < error < 0.02 * np.abs(exact.engine_gradient()).max()
    assert model.weights().dtype == np.float32


def test_pruning_zeroes_the_smallest_of_each_kernel_gradually():
    model = Regression(pruning__sparsity=0.5, pruning__start=0.2, pruning__end=0.6)
    kernel, bias = model.variables[:2]
    zeros = []
    for env_steps in (100, 300, 600, 900):
        order = np.argsort(np.abs(kernel.numpy()), axis=None, kind="stable")
        model.step(env_steps=env_steps)
        zeros.append(int(np.sum(kernel.numpy() == 0)))
        assert not kernel.numpy().ravel()[order[: zeros[-1]]].any()
    assert zeros == [0, np.ceil(12 * (1 - 0.75**3)), 12, 12]
    assert bias.numpy().all()
