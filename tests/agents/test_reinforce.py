import numpy as np
import pytest
import tensorflow as tf

from tests.learners import Corridor, make_config, make_learner


@pytest.mark.parametrize("length", [5, 16, 23, 1000])
def test_each_step_is_used_once_with_its_return_as_far_as_it_is_known(length):
    config = make_config(
        "reinforce",
        num_envs=1,
        reinforce__baseline=False,
        reinforce__gamma=0.9,
        normalize__rewards=False,
    )
    learner = make_learner(config, Corridor(1, length, terminates=True))
    replica, uses = learner.replicas[0], []
    assert list(replica.engine.optimizers) == ["actor"]
    for rollouts in range(1, 6):
        learner.advance(1)
        samples = replica.targets(replica.agent.read(replica.buffer, tf.zeros(2, tf.int64))).samples
        now = 16 * rollouts
        for index in np.flatnonzero(samples["weight"]):
            time = now - 32 + index
            end = (time // length + 1) * length
            assert end <= now or now - time > 16  # A whole episode, or a rollout's look ahead.
            expected = (1 - 0.9 ** (min(end, now) - time)) / 0.1
            assert float(samples["return"][index]) == pytest.approx(expected, rel=1e-5)
            uses.append(time)
    assert uses == list(range(len(uses)))
    assert len(uses) >= 64


def test_advantages_are_standardised_over_the_due_steps_of_all_episodes():
    learner = make_learner(make_config("reinforce"))
    learner.advance(4)
    replica, step = learner.replicas[0], tf.constant(4, tf.int64)
    targets = replica.targets(replica.read(step))
    [[result]] = learner.minibatches()
    due = targets.samples["weight"].numpy() > 0
    raw = targets.samples["advantage"].numpy()[due]
    found = result.samples["advantage"].numpy()[due]
    np.testing.assert_allclose(found, (raw - raw.mean()) / raw.std(), atol=1e-4)
