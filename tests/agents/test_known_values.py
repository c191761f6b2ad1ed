"""Each agent learns values that can be worked out by hand."""

import numpy as np
import pytest
import tensorflow as tf

from rlapp.core.transforms import support_to_scalar
from tests.learners import Corridor, make_config, make_learner

ITERATIONS = {"ppo": 300, "reinforce": 1000, "muzero": 250, "dqn": 2500, "pqn": 500}


def learned_values(agent, env, observations):
    settings = {f"{agent}__gamma": 0.9, f"{agent}__learning_rate": 0.02}
    settings |= {"dqn__tau": 0.2, "dqn__target_steps": 2} if agent == "dqn" else {}
    rollout = make_config(agent).agent_settings.rollout_steps * env.num_envs
    config = make_config(agent, steps=ITERATIONS[agent] * rollout, xla="auto", **settings)
    learner = make_learner(config, env)
    learner.advance(ITERATIONS[agent])
    model = getattr(learner.agent, "model", None)
    batch = {"observation": tf.constant(observations, tf.float32)}
    if agent in ("dqn", "pqn"):
        value = learner.agent.network(batch)[:, 0]
    elif agent == "muzero":
        value = support_to_scalar(tf.nn.softmax(model.predict(model.represent(batch))[1]))
    else:
        value = model.value(model.features(batch)[0])
    return (value * learner.agent.reward_normalizer.scale()).numpy()


@pytest.mark.slow_except("ppo")
@pytest.mark.parametrize("agent", ITERATIONS)
def test_a_time_limit_keeps_the_bootstrap(agent):
    values = learned_values(agent, Corridor(4, 3, terminates=False), np.eye(4)[:1])
    np.testing.assert_allclose(values, [1 / (1 - 0.9)], rtol=0.02)


@pytest.mark.slow_except("ppo")
@pytest.mark.parametrize("agent", ITERATIONS)
def test_termination_removes_it(agent):
    values = learned_values(agent, Corridor(4, 3, terminates=True), np.eye(4)[:3])
    np.testing.assert_allclose(values, [2.71, 1.9, 1.0], atol=0.05)
