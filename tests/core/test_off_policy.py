"""n-step transitions, their scale and their priorities, against plain NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlapp.core.agent_factory import make_agent
from rlapp.core.networks.normalizers import Sums
from rlapp.spaces.description import EnvDescription
from tests.core.replay.test_frames import KEY, empty_buffer, part, play
from tests.learners import make_config

GAMMA, KEPT, WRITTEN = 0.9, 20, 33
STEPS = play(np.random.default_rng(0), WRITTEN, 1, 2, 0.25)

EXPLORED = np.random.default_rng(1).random((WRITTEN, 1)) < 0.2
STEPS = STEPS._replace(extras={"explored": EXPLORED})


def filled(**settings):
    config = make_config("dqn", dqn__gamma=GAMMA, dqn__batch_size=200, frame_stack=2, **settings)
    box = spaces.Box(0, 255, (2, 2), np.uint8)
    agent = make_agent(EnvDescription(box, spaces.Discrete(2), masked=True), config)
    buffer = empty_buffer(STEPS, KEPT, 2, prioritized=agent.prioritized)
    for start in range(0, WRITTEN, 11):
        buffer.write(part(STEPS, start, start + 11))
    return agent, buffer


@pytest.mark.parametrize("n", [1, 4])
def test_a_window_stops_at_an_end_a_random_action_or_the_write_head(n):
    agent, buffer = filled(dqn__target_steps=n)
    batch = tf.nest.map_structure(np.asarray, agent.read(buffer, KEY).batch)
    starts, rows = np.unique(batch.action["discrete"][:, 0], return_index=True)
    assert starts.tolist() == list(range(WRITTEN - KEPT, WRITTEN))
    endings = set()
    for start, row in zip(starts, rows, strict=True):
        total = 0.0
        for time in range(start, min(start + n, WRITTEN)):
            total += GAMMA ** (time - start) * STEPS.reward[time, 0]
            if STEPS.ended[time, 0] or EXPLORED[time + 1 : time + 2].any():
                break
        endings.add((STEPS.terminated[time, 0], STEPS.truncated[time, 0]))
        discount = 0 if STEPS.terminated[time, 0] else GAMMA ** (time - start + 1)
        assert (batch.reward[row], batch.discount[row]) == pytest.approx((total, discount), 1e-5)
        for name, stored in STEPS.observation.items():
            np.testing.assert_equal(batch.observation[name][row], stored[start, 0])
            np.testing.assert_equal(
                batch.next_observation[name][row], STEPS.next_observation[name][time, 0]
            )
    assert len(endings) == 3


def test_stored_values_are_raw_and_take_todays_statistics():
    agent, buffer = filled(dqn__target_steps=1, network__encoder="dense")
    drawn = agent.read(buffer, KEY)
    raw = STEPS.reward[drawn.batch.action["discrete"][:, 0], 0]
    agent.reward_normalizer.update([Sums.of(tf.constant([-4.0, 4.0]))])
    np.testing.assert_allclose(agent.targets(drawn).samples.reward, raw / 4, rtol=1e-6)

    before = agent.network(drawn.batch.observation)
    pixels = drawn.batch.observation["observation"].numpy().astype(np.float32)
    normalizer = agent.observation_normalizer
    normalizer.update(normalizer.measure(drawn.batch.observation))
    normalizer.refresh()
    seen = normalizer(agent.read(buffer, KEY).batch.observation)["observation"]
    np.testing.assert_allclose(seen, (pixels - pixels.mean(0)) / pixels.std(0), atol=1e-3)
    assert not np.allclose(agent.network(drawn.batch.observation), before)


def test_priorities_follow_the_error_and_weights_make_up_for_them():
    agent, buffer = filled(dqn__priority_alpha=0.5, dqn__priority_beta=0.7)
    priorities = np.arange(1.0, KEPT + 1)
    buffer.set_priorities(tf.range(KEPT, dtype=tf.int64), priorities)
    drawn = agent.read(buffer, KEY)
    samples, _, (slots, new) = agent.targets(drawn)
    weight = (KEPT * priorities[slots] / priorities.sum()).reshape(-1, 200) ** -0.7
    np.testing.assert_allclose(samples.weight, (weight / weight.max(1)[:, None]).ravel(), rtol=1e-5)
    np.testing.assert_allclose(new, np.abs(agent.td_error(samples)) ** 0.5, atol=1e-3)
