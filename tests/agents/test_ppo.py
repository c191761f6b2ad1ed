import tomllib

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from gymnasium import spaces
from scipy import special, stats

from rlapp.agents.ppo.agent import PPO
from rlapp.cli.main import main
from rlapp.core.randomness import make_key
from rlapp.core.records import Transition
from rlapp.spaces.description import EnvDescription
from tests.learners import Corridor, make_config, make_learner

VECTORS = EnvDescription(spaces.Box(-9, 9, (3,)), spaces.Discrete(4))
KEY = make_key(0, "test")
rng = np.random.default_rng(0)


def normal(*shape):
    return tf.constant(rng.normal(size=shape), tf.float32)


def test_the_loss_matches_a_numpy_version():
    settings = {"value_clip_range": 0.3, "entropy_weight": 0.1, "clip_schedule": "linear"}
    agent = PPO(VECTORS, make_config(**{f"ppo__{k}": v for k, v in settings.items()}))
    agent.networks["actor"].trainable["output/kernel"].assign(normal(16, 4))
    old_log_prob, old_value, target, advantage = normal(4, 50).numpy() - [[1.5], [0], [0], [0]]
    action = rng.integers(4, size=50)
    floats = {
        "log_prob": old_log_prob,
        "value": old_value,
        "return": target,
        "advantage": advantage,
    }
    batch = {name: tf.constant(x, tf.float32) for name, x in floats.items()}
    batch |= {
        "observation": {"observation": normal(50, 3)},
        "action": {"discrete": action[:, None]},
    }
    loss = agent.loss(batch, (), progress=tf.constant(0.5))

    def forward(network):
        w = {name: v.numpy() for name, v in agent.networks[network].trainable.items()}
        x = batch["observation"]["observation"].numpy()
        return np.tanh(x @ w["hidden0/kernel"] + w["hidden0/bias"]) @ w["output/kernel"]

    chances, value = special.softmax(forward("actor"), axis=1), forward("critic")[:, 0]
    ratio = chances[np.arange(50), action] / np.exp(old_log_prob)
    surrogate = np.minimum(ratio * advantage, np.clip(ratio, 0.9, 1.1) * advantage)
    clipped = old_value + np.clip(value - old_value, -0.3, 0.3)
    value_loss = np.maximum((value - target) ** 2, (clipped - target) ** 2)
    expected = -surrogate + 0.5 * value_loss - 0.1 * stats.entropy(chances, axis=1)
    np.testing.assert_allclose(loss.total, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(loss.metrics["approx_kl"], ratio - 1 - np.log(ratio), atol=1e-4)
    np.testing.assert_array_equal(loss.metrics["clip_fraction"], np.abs(ratio - 1) > 0.1)


def test_successor_values_come_from_the_true_last_observation():
    model = PPO(VECTORS, make_config()).model
    seen, truncated = normal(7, 2, 3), np.zeros((6, 2), bool)
    truncated[2, 1] = truncated[4, 0] = True
    successor = tf.where(truncated[..., None], normal(6, 2, 3), seen[1:])
    before, after = ({"observation": x} for x in (seen[:-1], successor))
    flags = tf.zeros((6, 2), tf.bool), tf.constant(truncated)
    _, found = model.rollout_values(Transition(before, {}, tf.zeros((6, 2)), after, *flags, {}))
    expected = model.value(tf.reshape(successor, [12, 3]))
    np.testing.assert_allclose(found.numpy().ravel(), expected, atol=1e-6)


def test_every_epoch_is_a_new_shuffle_of_all_samples():
    order = PPO(VECTORS, make_config()).minibatch_order(KEY, 64).numpy()
    assert order.shape == (4, 32)
    epochs = order.reshape(2, 64)
    np.testing.assert_array_equal(np.sort(epochs), [range(64)] * 2)
    assert (epochs[0] != epochs[1]).mean() > 0.8


def test_the_first_ratio_is_one_while_the_normaliser_moves():
    learner = make_learner(make_config(ppo__epochs=1, ppo__minibatches=1))
    learner.agent.networks["actor"].trainable["output/kernel"].assign(normal(16, 2))
    scale, scales = (
        learner.agent.variables["normalizers"]["observations"]["observation"]["scale"],
        [],
    )
    for _ in range(3):
        assert learner.advance(1).scalars["train/approx_kl"] == pytest.approx(0, abs=1e-7)
        scales.append(float(scale[0]))
    assert len({1.0, *scales}) == 4


def test_the_kl_stop_drops_the_rest_of_the_update():
    settings = {"ppo__epochs": 20, "ppo__learning_rate": 0.03, "normalize__observations": False}
    learner = make_learner(make_config(ppo__target_kl=0.002, xla="auto", **settings))
    learner.advance(1)
    assert 1 <= int(learner.engine.stages[0].steps_taken) < 20
    ends = learner.agent.stages()[0].ends_update
    assert [bool(ends({"approx_kl": tf.constant(kl)})) for kl in (0.0029, 0.0031)] == [False, True]


@pytest.mark.parametrize("minibatches", [2, 8])
def test_training_sequences_repeat_the_carry_of_acting(minibatches):
    config = make_config(
        network__recurrent=True,
        normalize__observations=False,
        ppo__minibatches=minibatches,
        optimizer__networks={name: {"learning_rate": 0} for name in ("encoder", "actor", "critic")},
    )
    learner = make_learner(config, Corridor(4, 5, terminates=True))
    learner.advance(2)
    replica = learner.replicas[0]
    steps = replica.agent.read(replica.buffer, KEY)
    carry, starts = steps.extras["carry"].numpy()[1:], steps.ended.numpy()[:-1]
    np.testing.assert_array_equal(~carry.any(axis=-1), starts)

    batch = replica.targets(steps).samples
    model = replica.agent.model
    features, _ = model.memory.of_samples(batch)
    np.testing.assert_allclose(model.value(features), batch["value"].numpy().ravel(), atol=1e-5)


def test_correlated_noise_is_still_standard_normal():
    description = EnvDescription(VECTORS.observation_space, spaces.Box(-1, 1, (1,)))
    agent = PPO(description, make_config(ppo__noise_correlation=0.8))
    noise = agent.draw_noise(KEY, (6, 20_000))["continuous"].numpy()[..., 0]
    lags = np.abs(np.arange(6) - np.arange(6)[:, None])
    np.testing.assert_allclose(np.cov(noise), 0.8**lags, atol=0.04)


@pytest.mark.parametrize(
    ("arguments", "trace_decay"),
    [
        (["Blackjack-v1"], 0.8),
        (["FrozenLake-v1", "--set", "ppo.gae_lambda=0.5"], 0.5),
        (["tests.toy_envs:ManyKeys"], 0.95),
        (["cartpole"], 0.95),
    ],
)
def test_only_discrete_observations_get_a_shorter_trace(arguments, trace_decay):
    printed = CliRunner().invoke(main, ["train", *arguments, "--print-config"]).stdout
    assert tomllib.loads(printed)["ppo"]["gae_lambda"] == trace_decay


def test_discrete_observations_take_every_size_of_rollout_that_others_take():
    arguments = ["FrozenLake-v1", "--set=num_envs=4", "--set=ppo.rollout_steps=25"]
    result = CliRunner().invoke(main, ["train", *arguments, "--print-config"])
    assert tomllib.loads(result.stdout)["ppo"]["minibatches"] == 4, result.stderr
