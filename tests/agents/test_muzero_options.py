"""MuZero with sampled actions, with chance, and with a map as its state."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

import rlapp
from rlapp.agents.muzero.actions import Samples
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.configs.agent_settings import Traits
from rlapp.configs.loader import resolve
from rlapp.core.randomness import make_key
from rlapp.envs.compiled.registry import find_builtin_copy
from rlapp.errors import UsageError
from rlapp.parts import Expansion, Root, search
from rlapp.spaces.description import EnvDescription
from tests.learners import make_config, make_learner, small_settings

KEY = make_key(0, "test")
LINE = EnvDescription(spaces.Discrete(1), spaces.Box(-1, 1, (1,)))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["puct", "gumbel"])
def test_sampled_actions_have_a_uniform_prior_and_the_best_is_taken(rule):
    settings = MuZeroSettings(search=rule, simulations=64, sampled_actions=4, min_q_range=1e-3)
    actions = Samples(LINE, settings)
    outputs = tf.constant([[0.2, 0.0]] * 16)
    logits, _, candidates = actions.edges(outputs, None, actions.draw_noise(KEY, (16,)))
    drawn = np.clip(candidates["continuous"][..., 0], -1, 1)

    def searched(reward):
        def step(state, edge):
            taken = actions.code(actions.pick(state, edge))[:, 0]
            return Expansion(reward(taken), 0.0, logits, 0 * taken, state)

        return search(Root(logits, tf.zeros(16), candidates), step, settings, None)

    chosen = searched(lambda x: -tf.abs(x + 0.3)).action
    np.testing.assert_array_equal(
        drawn[range(16), chosen], drawn[range(16), np.abs(drawn + 0.3).argmin(1)]
    )
    np.testing.assert_allclose(searched(tf.zeros_like).policy, 0.25, atol=1e-6)


def test_samples_follow_the_density_that_the_loss_uses():
    actions = Samples(LINE, MuZeroSettings(sampled_actions=1000, min_std=0.04))
    outputs = tf.constant(
        [[np.arctanh(0.5), 1.0]], tf.float32
    )  # Halfway to the least log deviation.
    candidates = actions.edges(outputs, None, actions.draw_noise(KEY, (1,)))[2]
    drawn, normal = candidates["continuous"].numpy().ravel(), stats.norm(0.5, 0.2)
    assert stats.kstest(drawn, normal.cdf).pvalue > 0.01
    np.testing.assert_allclose(
        actions.log_probs(outputs, candidates)[0], normal.logpdf(drawn), atol=1e-4
    )
    assert actions.edges(outputs, None, None)[2]["continuous"].numpy()[0, 0, 0] == pytest.approx(
        0.5
    )


def test_greedy_play_weighs_its_candidates_by_their_density_unless_the_policy_is_older():
    outputs, settings = (
        tf.constant([[np.arctanh(0.5), 1.0]], tf.float32),
        MuZeroSettings(min_std=0.04),
    )
    logits, _, candidates = Samples(LINE, settings).edges(outputs, None, None)
    expected = stats.norm(0.5, 0.2).logpdf(candidates["continuous"][..., 0])
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    older = Samples(dataclasses.replace(LINE, encoding=2), settings)
    np.testing.assert_array_equal(older.edges(outputs, None, None)[0], 0)


def test_a_policy_that_is_sure_still_samples_every_legal_choice():
    description = EnvDescription(spaces.Discrete(1), spaces.MultiDiscrete([2, 3]))
    actions = Samples(description, MuZeroSettings(sampled_actions=1000))
    outputs = tf.constant([[50.0, 0, 50, 0, 0]] * 8)
    mask = tf.constant([[True, True, True, True, False]] * 8)
    drawn = actions.edges(outputs, mask, actions.draw_noise(KEY, (8,)))[2]["discrete"].numpy()
    # An element is drawn at random one time in eight, and has two legal choices.
    np.testing.assert_allclose((drawn == 1).mean(axis=(0, 1)), 1 / 16, atol=0.01)
    assert drawn.max() == 1


@pytest.mark.slow
def test_reanalysis_draws_its_actions_from_the_policy():
    more = {"muzero__reanalyse": 1.0, "muzero__batch_size": 64, "muzero__search": "gumbel"}
    learner = make_learner(make_config("muzero", **more), find_builtin_copy("Pendulum-v1", {}, 4))
    learner.advance(1)
    agent = learner.agent
    samples = agent.targets(agent.read(learner.replicas[0].buffer, KEY)).samples
    outputs = agent.model.predict(agent.model.represent(samples["observation"]))[0]
    mean, log_std = agent.model.actions._parameters(outputs)
    drawn = np.ravel(samples["candidates"]["continuous"][:, 0])
    assert stats.kstest((drawn - np.ravel(mean)) / np.exp(np.ravel(log_std)), "norm").pvalue > 0.01


class Coin(rlapp.CompiledEnv):
    """A coin shows heads one time in four, and pays 1 if it does. Then the episode ends."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(1)

    def reset(self, key, count):
        return tf.zeros([count], tf.int64)

    def step(self, state, action, key):
        heads = tf.random.stateless_uniform(action.shape, key) < 0.25
        return rlapp.Step(1 + tf.cast(heads, tf.int64), heads, True)


@pytest.mark.slow
def test_chance_learns_the_outcomes_and_their_odds(tmp_path):
    settings = small_settings("muzero", eval__episodes=0, muzero__chance_outcomes=4, num_envs=16)
    settings |= {"muzero.replay_size": 4096, "muzero.batch_size": 64, "muzero.unroll_steps": 1}
    rlapp.train(Coin, steps=6000, run_dir=tmp_path, settings=settings | {"xla": "auto"})
    model = rlapp.load(tmp_path).agent.model
    state = model.represent({"observation": tf.zeros([4], tf.int64)})
    afterstate = model.afterstate(state, model.actions.embed(tf.zeros([4], tf.int32)))
    odds = tf.nn.softmax(model.predict_chance(afterstate)[0])[0].numpy()
    reward = tf.nn.softmax(model.advance(afterstate, model.embed_outcome(tf.eye(4)))[1])
    reward = rlapp.parts.support_to_scalar(reward).numpy()
    assert odds[reward > 0.9].sum() == pytest.approx(0.25, abs=0.05)
    assert odds[reward < 0.1].sum() == pytest.approx(0.75, abs=0.05)


@pytest.mark.slow
def test_a_map_keeps_the_board_and_resumes_exactly(tmp_path):
    settings = small_settings("muzero", muzero__state="map", network__channels=4, eval__episodes=0)
    settings |= {"optimizer.schedule": "constant", "muzero.temperatures": [1.0], "xla": "auto"}
    settings["network.encoder"] = "auto"  # The preset's is dense.
    whole = rlapp.train("rlapp/Connect4-v0", steps=128, run_dir=tmp_path / "a", settings=settings)
    rlapp.train("rlapp/Connect4-v0", steps=64, run_dir=tmp_path / "b", settings=settings)
    assert rlapp.train(resume=tmp_path / "b", steps=128).weights_sha256 == whole.weights_sha256
    agent = rlapp.load(tmp_path / "a").agent
    assert agent.model.represent(agent.blank_observation()).shape == (1, 6, 7, 4)


def test_a_map_needs_a_board(tmp_path):
    with pytest.raises(UsageError, match="needs a board or an image"):
        rlapp.train(
            "CartPole-v1", run_dir=tmp_path, settings=small_settings("muzero", muzero__state="map")
        )


def test_defaults_follow_the_environment_and_yield_to_the_user():
    def config(traits, **own):
        return resolve(
            "Any-v0", overrides={"agent": "muzero", "muzero": own}, traits=lambda _: traits
        )

    assert config(
        Traits(one_choice=True, large_images=False, discrete_observations=False)
    ) == config(None)
    assert config(Traits(False, False, False)).muzero.search == "gumbel"
    on_images = config(Traits(True, True, False), batch_size=8).muzero
    assert (on_images.bootstrap, on_images.batch_size) == ("search", 8)


def test_a_mirrored_window_is_a_game_that_could_have_been_played():
    env = find_builtin_copy("rlapp/Connect4-v0", {}, 4)
    config = make_config("muzero", network__encoder="dense", muzero__consistency_weight=1.0)
    learner = make_learner(config, env)
    learner.advance(1)
    agent, buffer = learner.agent, learner.replicas[0].buffer
    mirrored = agent.read(buffer, KEY)
    agent.symmetries = ()
    plain = agent.read(buffer, KEY)
    flipped = mirrored.action[:, 0].numpy() != plain.action[:, 0].numpy()
    assert 0.2 < flipped.mean() < 0.7
    np.testing.assert_array_equal(mirrored.policy[flipped], plain.policy[flipped][..., ::-1])
    before = mirrored.observation["observation"].numpy().sum(axis=(1, 3))
    after = mirrored.next_observation["observation"][:, 0].numpy().sum(axis=(1, 3))
    np.testing.assert_array_equal(after - before, np.eye(7)[mirrored.action[:, 0]])
