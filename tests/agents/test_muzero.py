import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special

from rlapp.agents.muzero.agent import MuZero
from rlapp.agents.muzero.loss import unroll
from rlapp.core.randomness import make_key
from rlapp.core.records import Transition
from rlapp.core.replay.buffer import Buffer
from rlapp.core.transforms import scalar_to_support
from rlapp.policy.simulations import with_simulations
from rlapp.spaces.description import EnvDescription
from tests.learners import make_config

STEPS, KEPT, UNROLL, AHEAD, GAMMA = 70, 40, 3, 4, 0.9
KEY = make_key(0, "test")
rng = np.random.default_rng(0)
# One environment's history. An observation is its own time, so a sample says where it starts.
REWARD, SEARCH_VALUE = rng.normal(size=(2, STEPS)).astype(np.float32)
TERMINATED, TRUNCATED = rng.random((2, STEPS)) < 0.1
ACTION = rng.integers(3, size=STEPS)
POLICY = rng.dirichlet(np.ones(3), STEPS).astype(np.float32)
AGAIN = rng.random(STEPS) < 0.4
SUCCESSOR = np.arange(1, STEPS + 1) + 0.5 * (TERMINATED | TRUNCATED)


def make_agent(players=1, names_turns=False, scales_rewards=True, **more):
    settings = {"unroll_steps": UNROLL, "target_steps": AHEAD, "gamma": GAMMA, "batch_size": 100}
    settings = {f"muzero__{key}": value for key, value in (settings | more).items()}
    normalize = {"observations": False, "rewards": scales_rewards}
    config = make_config("muzero", num_envs=1, normalize=normalize, **settings)
    agent = MuZero(
        EnvDescription(
            spaces.Box(0, 99, (1,)), spaces.Discrete(3), False, players, names_turns=names_turns
        ),
        config,
    )
    weights = np.random.default_rng(1)
    for network in agent.networks.values():  # The heads start at zero, which would hide faults.
        for variable in network.trainable.values():
            variable.assign(weights.normal(size=variable.shape) * 0.3)
    return agent


def observed(times):
    return {"observation": tf.constant(np.reshape(times, (-1, 1)) / 20, tf.float32)}


def targets_of(agent):
    extras = {"policy": POLICY, "value": SEARCH_VALUE, "depth": REWARD * 0 + 2, "candidates": ()}
    action, successor = {"discrete": ACTION[:, None]}, observed(SUCCESSOR)
    flat = Transition(
        observed(range(STEPS)), action, REWARD, successor, TERMINATED, TRUNCATED, extras
    )
    flat = flat._replace(moves_again=AGAIN if agent.description.names_turns else ())
    steps = tf.nest.map_structure(lambda x: tf.constant(x)[:, None], flat)
    spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), steps)
    buffer = Buffer(spec, KEPT, agent.prioritized)
    for start in range(0, STEPS, 10):
        buffer.write(tf.nest.map_structure(lambda x, at=start: x[at : at + 10], steps))
    if agent.prioritized:
        buffer.set_priorities(tf.range(KEPT, dtype=tf.int64), tf.range(1.0, KEPT + 1))
    return agent.targets(agent.read(buffer, KEY))


def starts_of(samples):
    return np.rint(samples["observation"]["observation"].numpy()[:, 0] * 20).astype(int)


def last_step(time):
    while not (TERMINATED[time] or TRUNCATED[time] or time == STEPS - 1):
        time += 1
    return time


@pytest.mark.parametrize(
    ("players", "names_turns", "bootstrap"),
    [(1, False, "network"), (2, False, "network"), (2, False, "search"), (2, True, "search")],
)
def test_targets_match_a_step_by_step_version(players, names_turns, bootstrap):
    agent = make_agent(players, names_turns, bootstrap=bootstrap, consistency_weight=1)
    found = tf.nest.map_structure(np.asarray, samples := targets_of(agent).samples)
    successor_value = agent._value(observed(SUCCESSOR)).numpy()
    discounts = np.where((players == 1) | (AGAIN & names_turns), GAMMA, -GAMMA)
    absorbing_actions = set()
    assert set(starts_of(samples)) >= {STEPS - KEPT, STEPS - 1}
    for row, start in enumerate(starts_of(samples)):
        last = last_step(start)
        for k, time in enumerate(range(start, start + UNROLL + 1)):
            real, absorbed = time <= last, time > last and TERMINATED[last]
            entered = k > 0 and time - 1 <= last
            masks = [mask[row, k] for mask in found["masks"]]
            assert masks == [real, real or absorbed, entered or absorbed, entered]
            if entered or absorbed:
                assert found["reward"][row, k - 1] == (REWARD[time - 1] if entered else 0)
            if entered:
                assert found["action"][row, k - 1] == ACTION[time - 1]
                seen = found["next_observation"]["observation"][row, k - 1, 0]
                assert seen == pytest.approx(SUCCESSOR[time - 1] / 20)
            if absorbed:
                assert found["value"][row, k] == 0
                absorbing_actions |= set(found["action"][row, k:])
            if real:
                end = min(time + AHEAD, last + 1)
                value = sum(discounts[time:t].prod() * REWARD[t] for t in range(time, end))
                if end <= last and bootstrap == "search":
                    value += discounts[time:end].prod() * SEARCH_VALUE[end]
                elif end <= last or not TERMINATED[last]:
                    value += discounts[time:end].prod() * successor_value[end - 1]
                assert found["value"][row, k] == pytest.approx(value, abs=1e-4)
                np.testing.assert_array_equal(found["policy"][row, k], POLICY[time])
    assert absorbing_actions == {0, 1, 2}


def test_priorities_and_importance_weights():
    agent = make_agent(priority_alpha=0.5, priority_beta=0.4)
    samples, _, (slots, priorities) = targets_of(agent)
    starts = starts_of(samples)
    np.testing.assert_array_equal(slots, starts % KEPT)
    error = np.abs(agent._value(observed(starts)) - samples["value"][:, 0])
    np.testing.assert_allclose(priorities, np.sqrt(error + 1e-6), atol=1e-3)
    for batch in agent.minibatch_order(KEY, len(starts)).numpy():
        weights = (starts[batch] % KEPT + 1.0) ** -0.4
        np.testing.assert_allclose(
            samples["importance"].numpy()[batch], weights / weights.max(), 1e-5
        )


def test_reanalysis_replaces_its_share_of_policies_by_a_fresh_search():
    agent = make_agent(reanalyse=0.25)
    samples = targets_of(agent).samples
    starts, policy = starts_of(samples), samples["policy"].numpy()[:, 0]
    fresh = agent.act(observed(starts[:50]), (), None, 1.0).extras["policy"]
    np.testing.assert_array_equal(policy[:50], fresh)
    np.testing.assert_array_equal(policy[50:], POLICY[starts[50:]])
    assert [(batch < 50).sum() for batch in agent.minibatch_order(KEY, 200).numpy()] == [25, 25]


def test_the_loss_weighs_later_steps_by_one_over_k():
    agent = make_agent(value_weight=0.25)
    batch, model = targets_of(agent).samples, agent.model

    def cross_entropy(target, logits):
        return -(np.asarray(target) * special.log_softmax(logits, axis=-1)).sum(axis=-1)

    state, expected, masks = model.represent(batch["observation"]), 0, batch["masks"]
    for k in range(UNROLL + 1):
        term = 0
        if k:
            state, logits, _ = model.advance(state, model.actions.embed(batch["action"][:, k - 1]))
            reward = scalar_to_support(batch["reward"][:, k - 1], agent.settings.reward_support)
            term += masks.reward[:, k] * cross_entropy(reward, logits)
        policy_logits, value_logits = model.predict(state)
        value = scalar_to_support(batch["value"][:, k], agent.settings.value_support)
        term += masks.policy[:, k] * cross_entropy(batch["policy"][:, k], policy_logits)
        term += 0.25 * masks.value[:, k] * cross_entropy(value, value_logits)
        expected += term / (UNROLL if k else 1)
    np.testing.assert_allclose(agent.loss(batch, (), tf.constant(0.0)).total, expected, rtol=1e-4)


def test_each_dynamics_step_halves_the_gradient():
    agent, observation = make_agent(), observed([3, 9])
    model = agent.model
    actions = tf.constant([[0, 1, 2], [2, 2, 0]])
    with tf.GradientTape(persistent=True) as tape:
        scaled = unroll(model, observation, actions).state[-1, :, 0]
        state = model.represent(observation)
        for action in tf.unstack(actions, axis=1):
            state, *_ = model.advance(state, model.actions.embed(action))
        plain = state[:, 0]
    kernel = agent.networks["representation"].trainable["state/kernel"]
    expected = tape.gradient(plain, kernel) / 8
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(tape.gradient(scaled, kernel), expected, atol=1e-5)


def test_the_reward_scale_grows_until_rewards_and_returns_fit_their_bins():
    normalizer = make_agent().reward_normalizer
    rewards = tf.constant([-0.01] * 9999 + [100.0])
    normalizer.update(normalizer.measure(rewards, rewards))
    assert float(normalizer(100.0)) == pytest.approx(34.5, abs=0.5)  # By their spread it is 100.
    normalizer.update(normalizer.measure(rewards, 1000 * rewards))
    assert float(normalizer(1e5)) == pytest.approx(423, abs=1)


def test_saturated_targets_bring_a_warning_if_rewards_are_not_to_be_scaled():
    agent = make_agent(scales_rewards=False)
    assert agent.warnings({k: float(v) for k, v in targets_of(agent).metrics.items()}) == []
    agent = make_agent(scales_rewards=False, value_support=1, gamma=1.0, target_steps=30)
    [warning] = agent.warnings({k: float(v) for k, v in targets_of(agent).metrics.items()})
    assert "muzero.value_support" in warning


@pytest.mark.parametrize(("rule", "simulations"), [("puct", 3), ("gumbel", 3), ("puct", 0)])
@pytest.mark.parametrize("spoilt", ["policy/bias", "value/bias"])
def test_nan_scores_never_choose_a_masked_move(rule, simulations, spoilt):
    config = with_simulations(make_config("muzero", muzero__search=rule), simulations)
    agent = MuZero(EnvDescription(spaces.Box(0, 99, (1,)), spaces.Discrete(4), True), config)
    bias = agent.networks["prediction"].trainable[spoilt]
    bias.assign(bias * np.nan)
    legal = np.array([[0, 0, 1, 0], [0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 1]], bool)
    observation = observed(range(4)) | {"action_mask": tf.constant(legal)}
    for noise in (None, tf.nest.map_structure(lambda x: x[0], agent.draw_noise(KEY, (1, 4)))):
        chosen = agent.act(observation, (), noise, 1.0).action["discrete"][:, 0]
        assert legal[np.arange(4), chosen].all()


def test_stored_search_values_follow_the_reward_scale():
    agent = make_agent(bootstrap="search")
    early = targets_of(agent).samples
    stored = agent.act(observed([3]), (), None, 1.0).extras["value"]
    agent.reward_normalizer.update(agent.reward_normalizer.measure(*tf.constant([[50.0]] * 2)))
    np.testing.assert_allclose(agent.act(observed([3]), (), None, 1.0).extras["value"], 50 * stored)

    # Where a target is made of rewards and a stored value alone, it is in one unit throughout.
    late = targets_of(agent).samples
    searched = np.array([start + AHEAD <= last_step(start) for start in starts_of(late)])
    assert sum(searched) > 20
    np.testing.assert_allclose(
        50 * late["value"][:, 0][searched], early["value"][:, 0][searched], atol=1e-4
    )
