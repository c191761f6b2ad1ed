"""SAC's densities, targets and gradients, against closed forms and plain NumPy."""

import tomllib

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from gymnasium import spaces

import rlapp
from rlapp.agents.sac.agent import squashed_gaussian
from rlapp.cli.main import main
from rlapp.core.actions import to_env
from rlapp.core.agent_factory import make_agent
from rlapp.core.state import read_variables
from rlapp.core.update.engine import Engine
from rlapp.parts import Batch
from rlapp.spaces.description import EnvDescription
from tests.learners import make_config, small_settings

COUNT, PROGRESS = 32, tf.constant(0.0)
VECTOR, ACTIONS = spaces.Box(-1, 1, (3,)), spaces.Box(10, 50, (2,))


def shaken(agent):
    """With weights that differ between a network and its target, and are not near zero."""
    rng = np.random.default_rng(0)
    for name, network in agent.networks.items():
        for variable in network.state().values() if name != "temperature" else ():
            variable.assign_add(rng.normal(0, 0.2, variable.shape).astype(np.float32))
    return agent


def dense_layers(agent, network, prefix, x):
    """One hidden layer, normalised in all but the actor, and a linear head."""
    own = {
        name.removeprefix(prefix): value.astype(np.float64)
        for name, value in read_variables(agent.networks[network].state()).items()
        if name.startswith(prefix)
    }
    x = x @ own.pop("hidden0/kernel") + own.pop("hidden0/bias")
    if network != "actor":
        x = x / np.sqrt(np.square(x).mean(1, keepdims=True) + 1e-5)
    kernel, bias = own.values()
    return np.maximum(x, 0) @ kernel + bias


def make(space=VECTOR, actions=ACTIONS, **settings):
    config = make_config("sac", sac__initial_temperature=0.3, network__channels=2, **settings)
    agent = shaken(make_agent(EnvDescription(space, actions), config))
    rng = np.random.default_rng(1)
    space.seed(0)
    now, after = ({"observation": np.stack([space.sample() for _ in range(COUNT)])} for _ in "ab")
    reward, discount, weight = rng.random((3, COUNT), np.float32)
    action = {"continuous": rng.uniform(-1, 1, (COUNT, 2)).astype(np.float32)}
    batch = tf.nest.map_structure(tf.constant, Batch(now, action, reward, discount, after, weight))
    return agent, batch, tf.constant(rng.normal(size=(COUNT, 1, 2, 2)), tf.float32)


def numpy_policy(agent, observation, noise):
    mean, spread = np.split(dense_layers(agent, "actor", "", observation), 2, axis=1)
    std = np.exp(-5 + 7 / (1 + 0.4 * np.exp(-spread)))
    action = np.tanh(mean + std * noise)
    density = np.exp(-0.5 * noise**2) / (std * np.sqrt(2 * np.pi)) / (1 - action**2)
    return action, np.log(density).sum(1)


def numpy_critics(agent, network, observation, action):
    inputs = np.hstack([observation, action])
    return np.hstack([dense_layers(agent, network, f"{q}/", inputs) for q in ("q1", "q2")])


@pytest.mark.parametrize("reach", [1.0, 10.0])
def test_the_density_integrates_to_one_and_stays_finite_at_the_bounds(reach):
    noise = tf.linspace(-7.0, 7.0, 4001)[:, None]
    action, log_prob = squashed_gaussian(0.4, tf.constant(-0.5), noise, np.float32([reach]))
    assert np.trapezoid(np.exp(log_prob), action[:, 0]) == pytest.approx(1, abs=1e-3)
    far = tf.constant([[-60.0], [60.0]]) * reach
    action, log_prob = squashed_gaussian(far, tf.constant(0.0), 0.0, np.float32([reach]))
    assert action.numpy().ravel().tolist() == [-reach, reach]
    np.testing.assert_allclose(log_prob, 120 - np.log(4 * np.sqrt(2 * np.pi)), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["--env-kwarg=max_episode_steps=50"], (0.98, 1)), ([], (0.99, 3))]
)
def test_short_episodes_get_a_short_horizon(arguments, expected):
    command = ["train", "Pendulum-v1", "--agent=sac", "--print-config", *arguments]
    found = tomllib.loads(CliRunner().invoke(main, command).stdout)["sac"]
    assert (found["gamma"], found["target_steps"]) == expected


def test_the_losses_are_those_of_the_paper():
    agent, batch, noise = make()
    now, after = (x["observation"].numpy() for x in (batch.observation, batch.next_observation))
    action, log_prob = numpy_policy(agent, after, noise[:, 0, 0].numpy())
    gap = np.median(np.diff(numpy_critics(agent, "target_critic", after, action)))
    agent.networks["target_critic"].state()["q1/value/bias"].assign_add([gap])  # Now they cross.
    twins = numpy_critics(agent, "target_critic", after, action)
    assert set(twins.argmin(1)) == {0, 1}
    target = batch.reward.numpy() + batch.discount.numpy() * (twins.min(1) - 0.3 * log_prob)
    errors = numpy_critics(agent, "critic", now, batch.action["continuous"]) - target[:, None]
    expected = 0.5 * batch.weight.numpy() * np.square(errors).sum(1)
    np.testing.assert_allclose(
        agent.critic_loss(batch, noise, PROGRESS).total, expected, 1e-3, 1e-5
    )

    action, log_prob = numpy_policy(agent, now, noise[:, 0, 1].numpy())
    expected = 0.3 * log_prob - numpy_critics(agent, "critic", now, action).min(1)
    found = agent.actor_loss(batch, noise, PROGRESS).metrics["policy_loss"]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_log_temperature_is_steered_toward_an_entropy_of_minus_one_an_element():
    agent, batch, noise = make()
    _, log_prob = numpy_policy(
        agent, batch.observation["observation"].numpy(), noise[:, 0, 1].numpy()
    )
    stage = Engine(agent.networks, agent.stages(), agent.config).stages[1]
    gradient = stage.gradients(batch, noise, PROGRESS).gradients["temperature"]
    np.testing.assert_allclose(gradient, [-log_prob.mean() + 2], rtol=1e-3)


def test_each_loss_trains_its_own_networks_and_the_targets_follow_slowly():
    agent, batch, noise = make(spaces.Box(0, 255, (8, 8, 1), np.uint8), sac__tau=0.25)
    engine = Engine(agent.networks, agent.stages(), agent.config)
    engine.begin_update(PROGRESS, tf.constant(0))
    moved = [{"encoder", "critic", "target_encoder", "target_critic"}, {"actor", "temperature"}]
    for stage, expected in zip(engine.stages, moved, strict=True):
        before = read_variables(agent.variables["networks"])
        stage.apply(stage.gradients(batch, noise, PROGRESS))
        after = read_variables(agent.variables["networks"])
        changed = [name for name in after if not np.array_equal(after[name], before[name])]
        assert {name.split("/")[0] for name in changed} == expected
        for name in (name for name in changed if name.startswith("target_")):
            mix = 0.75 * before[name] + 0.25 * after[name.removeprefix("target_")]
            np.testing.assert_allclose(after[name], mix, atol=1e-6)


def test_actions_are_kept_within_one_and_scaled_for_the_environment():
    agent, batch, noise = make(
        actions=spaces.Box(np.float32([10, -np.inf]), np.float32([50, np.inf]))
    )
    action = agent.act(batch.observation, (), 1e4 * noise[:, 0, 0], PROGRESS).action
    assert np.abs(action["continuous"]).max(0).tolist() == [1, 10]
    sent = to_env(agent.description, action)["action"]
    np.testing.assert_allclose(sent, action["continuous"] * [20, 1] + [30, 0])


@pytest.mark.slow
def test_a_replay_of_one_rollout_resumes_exactly(tmp_path):
    settings = small_settings("sac", sac__replay_size=32, sac__target_steps=1, eval__episodes=0)
    settings |= {"optimizer.schedule": "constant"}
    whole = rlapp.train("Pendulum-v1", steps=192, run_dir=tmp_path / "a", settings=settings)
    rlapp.train("Pendulum-v1", steps=96, run_dir=tmp_path / "b", settings=settings)
    assert rlapp.train(resume=tmp_path / "b", steps=192).weights_sha256 == whole.weights_sha256
