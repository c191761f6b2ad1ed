"""PQN's targets, against plain NumPy."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlapp.core.agent_factory import make_agent
from rlapp.core.records import Transition
from rlapp.spaces.description import EnvDescription
from tests.agents.test_sac import dense_layers, shaken
from tests.learners import make_config


def test_targets_are_pengs_q_lambda():
    config = make_config("pqn", pqn__gamma=0.9, pqn__trace_decay=0.6)
    agent = shaken(make_agent(EnvDescription(spaces.Box(-1, 1, (3,)), spaces.Discrete(4)), config))
    rng = np.random.default_rng(0)
    now, after = rng.uniform(-1, 1, (2, 16, 4, 3)).astype(np.float32)
    reward, end = rng.normal(size=(16, 4)).astype(np.float32), rng.integers(8, size=(16, 4))
    terminated, truncated = end == 0, end == 1
    after[:-1][end[:-1] > 1] = now[1:][end[:-1] > 1]

    def best_value(observation):
        outputs = dense_layers(agent, "q", "", observation.reshape(-1, 3))
        return (outputs[:, 0] + outputs[:, 1:].max(1) - outputs[:, 1:].mean(1)).reshape(16, 4)

    ahead, expected = best_value(after), np.zeros((17, 4))
    for t in reversed(range(16)):
        decay = 0.6 * ~truncated[t] * (t < 15)
        later = (1 - decay) * ahead[t] + decay * expected[t + 1]
        expected[t] = reward[t] + 0.9 * ~terminated[t] * later

    acted = agent.act({"observation": tf.constant(now.reshape(-1, 3))}, (), None, 1.0)
    action, extras = tf.nest.map_structure(
        lambda x: tf.reshape(x, [16, 4, *x.shape[1:]]), (acted.action, acted.extras)
    )
    now, reward, after, terminated, truncated = tf.nest.map_structure(
        tf.constant, ({"observation": now}, reward, {"observation": after}, terminated, truncated)
    )
    steps = Transition(now, action, reward, after, terminated, truncated, extras)
    found = agent.targets(steps).samples["return"]
    np.testing.assert_allclose(found, expected[:16].ravel(), atol=1e-4)
