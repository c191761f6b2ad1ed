import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rlapp.core.randomness import make_key
from rlapp.core.replay.buffer import Buffer
from rlapp.core.replay.priorities import SumTree

KEY = make_key(0, "test")


def make_buffer(length, envs, prioritized=False, whole_writes=False):
    spec = {
        "time": tf.TensorSpec([envs], tf.int64),
        "nested": {"env": tf.TensorSpec([envs, 2], tf.uint8)},
    }
    return Buffer(spec, length, prioritized, write_length=length * whole_writes)


def write(buffer, start, count):
    time, env = np.meshgrid(np.arange(start, start + count), range(buffer.num_envs), indexing="ij")
    pixels = np.stack([env, env], axis=-1).astype(np.uint8)
    buffer.write({"time": tf.constant(time), "nested": {"env": tf.constant(pixels)}})


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.data(), st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_wrap_around_keeps_the_newest_steps_in_order(data, length, envs, prioritized):
    buffer, total = make_buffer(length, envs, prioritized), 0
    for count in data.draw(st.lists(st.integers(1, length), min_size=1, max_size=6)):
        write(buffer, total, count)
        total += count
    if data.draw(st.booleans()):
        arrays, buffer = buffer.snapshot(), make_buffer(length, envs, prioritized)
        buffer.restore(arrays)
    kept = list(range(max(0, total - length), total))

    steps, written = buffer.latest(length), buffer.latest_written(length)
    assert steps["time"][written][:, 0].numpy().tolist() == kept

    windows = buffer.sample_windows(KEY, 600, 4)
    found = buffer.gather(buffer.fields, windows.slots)
    time, env = found["time"].numpy(), found["nested"]["env"].numpy()[..., 0]
    wanted = time[:, :1] + np.arange(4)
    np.testing.assert_array_equal(windows.written, wanted < total)  # Never across the head.
    np.testing.assert_array_equal(time[wanted < total], wanted[wanted < total])
    assert (env == env[:, :1])[wanted < total].all()
    starts = set(zip(time[:, 0], env[:, 0], strict=True))
    assert starts == {(t, b) for t in kept for b in range(envs)}


def test_whole_writes_hold_what_the_ring_would():
    ring, whole = make_buffer(5, 3), make_buffer(5, 3, whole_writes=True)
    for start in (0, 5, 10):
        write(ring, start, 5)
        write(whole, start, 5)
        for count in (2, 5):
            tf.nest.map_structure(
                np.testing.assert_array_equal, whole.latest(count), ring.latest(count)
            )
    assert whole.latest(5)["time"][:, 1].numpy().tolist() == [10, 11, 12, 13, 14]


def test_memory_is_what_the_fields_hold():
    assert make_buffer(10, 3).nbytes == 10 * 3 * (8 + 2)


@pytest.mark.parametrize("capacity", [1, 16, 17, 5000])
def test_the_sum_tree_inverts_the_cumulative_sum(capacity):
    rng = np.random.default_rng(capacity)
    priorities = rng.random(capacity) * (rng.random(capacity) < 0.7)
    priorities[0] = 0.5
    tree = SumTree(capacity)
    tree.set(tf.range(capacity, dtype=tf.int64), rng.random(capacity))
    tree.set(tf.range(capacity, dtype=tf.int64), priorities)
    uniform = np.array([0.0, *rng.random(500), 1 - 1e-15])
    slots, probability = tree.sample(tf.constant(uniform))
    expected = np.searchsorted(np.cumsum(priorities), uniform * priorities.sum(), side="right")
    expected[-1] = np.flatnonzero(priorities)[-1]  # Rounding can take NumPy past the end.
    np.testing.assert_array_equal(slots, expected)
    np.testing.assert_allclose(probability, priorities[expected] / priorities.sum())


def test_new_steps_take_the_highest_priority_and_repeats_the_larger():
    buffer = make_buffer(4, 1, prioritized=True)
    write(buffer, 0, 2)
    buffer.set_priorities(tf.constant([0, 1, 0], tf.int64), tf.constant([3.0, 1.0, 2.0]))
    write(buffer, 2, 1)
    windows = buffer.sample_windows(KEY, 7000, 1)
    slots = windows.slots[:, 0].numpy()
    np.testing.assert_allclose(np.bincount(slots) / 1000, [3, 1, 3], atol=0.15)
    np.testing.assert_allclose(windows.relative_probability, np.array([9, 3, 9])[slots] / 7, 1e-6)
