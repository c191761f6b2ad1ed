"""What a replay's sequences give a memory is what acting gave it, step by step."""

import numpy as np
import pytest
import tensorflow as tf

from rlapp.core.randomness import make_key
from rlapp.core.replay.transitions import SEQUENCE_LENGTH
from rlapp.envs.compiled.registry import find_builtin_copy
from tests.learners import make_config, make_learner

GAMMA, N = 0.9, 3


def test_sequences_repeat_acting_across_episodes_and_stop_at_the_write_head():
    settings = {"dqn__gamma": GAMMA, "dqn__target_steps": N, "dqn__learning_starts": 10**6}
    settings |= {"dqn__batch_size": 40 * SEQUENCE_LENGTH, "dqn__exploration_fraction": 0}
    config = make_config(
        "dqn", network__recurrent=True, normalize__observations=False, **settings
    )  # Nothing is learned, so the weights are still those that acted.
    learner = make_learner(config, find_builtin_copy("CartPole-v1", {}, 4))
    learner.advance(11)  # The ring of 64 steps has wrapped around.
    agent, buffer = learner.agent, learner.replicas[0].buffer
    memory, steps = agent.network.memory, tf.nest.map_structure(np.asarray, buffer.latest(64))
    where = {steps.observation["observation"][at].tobytes(): at for at in np.ndindex(64, 4)}

    def features_of(observation, carry):
        return memory({"observation": observation.reshape(-1, 4)}, carry).numpy()

    carry = tf.constant(steps.extras["carry"].reshape(256, -1))
    acted = features_of(steps.observation["observation"], carry)
    after = memory.carry_after(acted, {"discrete": steps.action["discrete"].reshape(256, 1)})
    following = features_of(steps.next_observation["observation"], after).reshape(64, 4, -1)
    assert not steps.extras["carry"][1:][steps.ended[:-1]].any()

    batch = agent.read(buffer, make_key(0, "test")).batch.flat()
    features, next_features = map(np.asarray, memory.of_batch(batch))
    real, times = np.flatnonzero(batch.is_real), {}
    assert 0 < len(real) < len(features)
    for row in real:
        t, env = where[batch.observation["observation"][row].numpy().tobytes()]
        times.setdefault(row // SEQUENCE_LENGTH, []).append(t)
        last = t
        while last < min(t + N, 64) - 1 and not steps.ended[last, env]:
            if steps.extras["explored"][last + 1, env]:
                break
            last += 1
        assert float(batch.reward[row]) == pytest.approx(sum(GAMMA ** np.arange(last - t + 1)))
        np.testing.assert_allclose(features[row], acted[t * 4 + env], atol=1e-5)
        np.testing.assert_allclose(next_features[row], following[last, env], atol=1e-5)
    assert all((np.diff(each) == 1).all() for each in times.values())
