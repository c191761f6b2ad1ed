"""A replay gives back the very observations that it was given, and stores each frame once."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlapp.core.randomness import make_key
from rlapp.core.records import Transition, merge_axes
from rlapp.core.replay.buffer import Buffer
from rlapp.core.state import named_leaves, under
from rlapp.runs.storage.migrations import training_of_format_1
from rlapp.spaces.description import MASK, EnvDescription
from rlapp.spaces.packing import Packing, Stacking
from tests.learners import make_config

KEY = make_key(0, "test")


def play(rng, steps, envs, depth, end_rate):
    """`[T, B]` steps of stacked frames and masks, in which some ends are only lost lives."""

    def shown(frames):
        stack = np.array(frames[-depth:], np.uint8)
        return {"observation": stack if depth > 1 else stack[0], MASK: stack[-1] > 99}

    def frame():
        return rng.integers(256, size=2)

    stacks, records = [[frame()] * depth for _ in range(envs)], []
    for time, env in np.ndindex(steps, envs):
        before, after = stacks[env], [*stacks[env], frame()]
        ended, kind = rng.random() < end_rate, rng.choice(["terminated", "truncated", "life"])
        flags = ended and kind != "truncated", ended and kind == "truncated"
        reward = np.float32(rng.normal())
        action = {"discrete": np.int64([time])}
        records.append(Transition(shown(before), action, reward, shown(after), *flags, ()))
        stacks[env] = [frame()] * depth if ended and kind != "life" else after
    return tf.nest.map_structure(lambda *x: np.reshape(x, (steps, envs, *np.shape(x[0]))), *records)


def empty_buffer(steps, length, depth=1, **options):
    spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), steps)
    stacking = Stacking(depth, frozenset({"observation"} if depth > 1 else ()))
    return Buffer(spec, length, stacking=stacking, **options)


def part(steps, start, stop):
    return tf.nest.map_structure(lambda x: tf.constant(x[start:stop]), steps)


def assert_holds(buffer, steps, written):
    kept = min(written, buffer.length)
    expected = part(steps, written - kept, written)
    tf.nest.map_structure(np.testing.assert_array_equal, buffer.latest(kept), expected)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@example(length=3, envs=2, depth=4, end_rate=1.0, seed=0)
@given(
    length=st.integers(1, 9),
    envs=st.integers(1, 3),
    depth=st.integers(1, 4),
    end_rate=st.sampled_from([0.0, 0.2, 0.6, 1.0]),
    seed=st.integers(0, 99),
)
def test_stacks_and_true_successors_come_back_as_they_went_in(length, envs, depth, end_rate, seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, length + 1, 6)
    steps, written = play(rng, counts.sum(), envs, depth, end_rate), 0
    buffer = empty_buffer(steps, length, depth)
    for count in counts:
        buffer.write(part(steps, written, written + count))
        written += count
        if rng.random() < 0.3:
            arrays, buffer = buffer.snapshot(), empty_buffer(steps, length, depth)
            buffer.restore(arrays)
        assert_holds(buffer, steps, written)


@pytest.mark.parametrize(("written", "depth"), [(0, 3), (5, 3), (9, 3), (22, 3), (22, 1)])
def test_a_replay_of_format_1_comes_back_whole_and_goes_on(written, depth):
    length, envs = 8, 4
    steps = play(np.random.default_rng(written), written + 4, envs, depth, 0.25)
    times = sorted(range(max(written - length, 0), written), key=lambda time: time % length)
    old = tf.nest.map_structure(lambda x: x[times].reshape(-1, *x.shape[2:]), steps)
    old = old._replace(action=(), extras={"action": old.action["discrete"][:, 0]})
    arrays = named_leaves({"fields": old, "steps_written": np.int64(written)}, "replicas/0/buffer")
    config = make_config(
        "reinforce", reinforce__rollout_steps=4, frame_stack=depth, normalize__rewards=False
    )
    box = spaces.Box(0, 255, steps.observation["observation"].shape[2:], np.uint8)
    description = EnvDescription(box, spaces.Discrete(2), masked=True, encoding=1)
    buffer = empty_buffer(steps, length, depth)
    buffer.restore(
        under(training_of_format_1(arrays, {}, config, description), "replicas/0/buffer")
    )
    assert_holds(buffer, steps, written)
    buffer.write(part(steps, written, written + 4))
    assert_holds(buffer, steps, written + 4)


def test_an_atari_step_takes_one_frame():
    stack, flag = np.zeros((1, 4, 4, 84, 84), np.uint8), np.zeros((1, 4), bool)
    observation, action = {"observation": stack}, {"discrete": np.zeros((1, 4, 1), np.int64)}
    steps = Transition(observation, action, np.float32(flag), observation, flag, flag, ())
    buffer = empty_buffer(steps, 500, depth=4)
    assert 84 * 84 < buffer.nbytes / buffer.capacity < 1.02 * 84 * 84


def test_a_snapshot_is_not_changed_by_later_writes():
    steps = play(np.random.default_rng(0), 8, 2, 2, 0.3)
    buffer = empty_buffer(steps, 4, 2)
    buffer.write(part(steps, 0, 4))
    arrays = buffer.snapshot()
    buffer.write(part(steps, 4, 8))
    buffer.restore(arrays)
    assert_holds(buffer, steps, 4)


def test_only_leaves_with_an_axis_of_frames_are_stacked():
    either = spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))])
    space = spaces.Dict(a=spaces.Box(0, 1, (2, 3)), b=spaces.Tuple([either] * 2))
    packing = Packing(EnvDescription(space, spaces.Discrete(2), masked=True))
    assert packing.stacking(2) == (2, {"observation.a"})
    many = spaces.Dict({str(key): spaces.Box(0, 1, (2,)) for key in range(20)})
    assert Packing(EnvDescription(many, spaces.Discrete(2))).stacking(2).leaves == set()


@pytest.mark.parametrize("restored", [False, True])
def test_later_steps_are_drawn_evenly_from_the_rest_of_the_episode(restored):
    steps = play(np.random.default_rng(1), 23, 2, 1, 0.2)
    buffer = empty_buffer(steps, 12, tracks_episodes=True)
    buffer.write(part(steps, 0, 9))
    buffer.write(part(steps, 9, 16))
    buffer.truncate(tf.constant([True, False]))  # As after a restart.
    if restored:
        arrays, buffer = buffer.snapshot(), empty_buffer(steps, 12, tracks_episodes=True)
        buffer.restore(arrays)
    buffer.write(part(steps, 16, 23))
    ended = steps.terminated | steps.truncated
    ended[15, 0] = ended[22] = True
    slots = tf.repeat(merge_axes(buffer.latest_slots(12)), 3000)
    later = buffer.sample_later(KEY, slots)
    np.testing.assert_array_equal(later % 2, slots % 2)
    times = buffer.gather(buffer.fields.action["discrete"], later).numpy().reshape(12, 2, -1)
    for row, env in np.ndindex(12, 2):
        time = 11 + row
        found, counts = np.unique(times[row, env], return_counts=True)
        assert found.tolist() == list(range(time, time + ended[time:, env].argmax() + 1))
        np.testing.assert_allclose(counts / 3000, 1 / len(found), atol=0.04)
