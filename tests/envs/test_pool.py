import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy

from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.placement import plan_processes
from rlapp.envs.vector import history
from rlapp.envs.vector.actor import Seeds
from rlapp.errors import CheckpointError, EnvError, UsageError
from tests import toy_envs as toys
from tests.envs.pools import assert_same, instances_of, open_pool, run, toy_builder


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_each_row_is_a_plain_gymnasium_loop(name):
    builder = EnvBuilder(name, {"max_episode_steps": 15})
    with open_pool(builder, 3, seed=4, steps=20) as pool:
        first, actions = pool.observe()["observation"], []
        steps = run(pool, 60, taken=actions)
    seeds = Seeds(4, 0)
    for row in range(3):
        env, episode = gym.make(name, max_episode_steps=15), 0
        np.testing.assert_array_equal(first[row], env.reset(seed=seeds.of(row, 0))[0])
        for (action,), step in zip(actions, steps, strict=True):
            final, reward, terminated, truncated, _ = env.step(action[row])
            observation = final
            if terminated or truncated:
                episode += 1
                observation, _ = env.reset(seed=seeds.of(row, episode))
            expected = [observation, final, np.float32(reward), terminated, truncated, np.nan]
            np.testing.assert_equal([array[row] for array in step], expected)
        assert episode >= 4


@pytest.mark.parametrize("toy", toys.LEARNABLE + toys.MEMORY)
def test_every_kind_steps_and_is_restored(toy):
    with open_pool(toy_builder(toy), 2) as pool, open_pool(toy_builder(toy), 2) as other:
        last = run(pool, 11)[-1]
        fields = [*pool.description.observation_fields.values()] * 2
        outcomes = [((), np.float32)] * 4
        assert [(array.shape[1:], array.dtype) for array in last] == fields + outcomes
        stored = safetensors.numpy.save(pool.snapshot())
        assert sum(other.restore(safetensors.numpy.load(stored))) == 0
        assert_same(run(other, 8), run(pool, 8))


def test_a_reused_array_gives_what_a_copied_one_gives():
    for depth in (1, 3):
        with (
            open_pool(toy_builder(toys.ReusedArray, frame_stack=depth)) as reusing,
            open_pool(toy_builder(toys.Cue, frame_stack=depth)) as copying,
        ):
            assert_same(run(reusing, 20), run(copying, 20))


def test_success_is_reported_only_where_the_environment_says():
    with open_pool(toy_builder(toys.Success), 8) as pool:
        *_, before, last = run(pool, toys.HORIZON)
    assert np.isnan(before[-1]).all()
    np.testing.assert_array_equal(last[-1], last[-4])


def test_adjacent_seeds_streams_and_environments_share_no_episode():
    seeds = [
        Seeds(seed, stream).of(index, episode)
        for seed, stream, index, episode in np.ndindex(4, 2, 12, 12)
    ]
    assert len(set(seeds)) == len(seeds)
    assert 0 <= min(seeds) <= max(seeds) < 2**31
    builder = EnvBuilder("CartPole-v1")
    with open_pool(builder, stream=0) as first, open_pool(builder, stream=1) as second:
        assert not np.isin(first.observe()["observation"], second.observe()["observation"]).any()


@pytest.mark.parametrize("name", ["LunarLander-v3", "Taxi-v4"])
def test_a_snapshot_brings_episodes_back_exactly(name):
    builder = EnvBuilder(name)
    with open_pool(builder, steps=30) as pool, open_pool(builder, steps=10) as other:
        run(pool, 210)
        saved, expected = pool.snapshot(), run(pool, 120)
        assert sum(other.restore(saved)) == 0
        assert_same(run(other, 120), expected)
        assert_same(other.snapshot(), pool.snapshot())
        assert sum(pool.restore(saved)) == 0  # Into a pool that has moved on.
        assert_same(run(pool, 120), expected)


def test_an_episode_that_goes_differently_is_replaced_by_the_next(caplog):
    with instances_of(toys.IgnoresSeed, num_envs=3, num_workers=0) as (instances, builder):
        pool = instances.open_pool(builder, stream=0, cores=1)
        assert "starts differently from the same seed" in caplog.text
        run(pool, toys.HORIZON + 3)
        assert sum(pool.restore(pool.snapshot())) == 3
        assert pool.snapshot()["episodes"].tolist() == [2, 2, 2]
        ends = [step[-3].all() for step in run(pool, toys.HORIZON)]
        assert ends == [False] * (toys.HORIZON - 1) + [True]


def test_a_replay_that_the_environment_refuses_starts_afresh():
    with open_pool(toy_builder(toys.Cue)) as pool:
        run(pool, 5)
        snapshot = pool.snapshot()
    with open_pool(toy_builder(toys.Cue)) as other:
        snapshot["action"][0] = 99
        assert sum(other.restore(snapshot)) == 1


@pytest.mark.parametrize(("taken", "steps", "fresh"), [(9, 3, 0), (10, 5, 3), (24, 24, 3)])
def test_the_history_forgets_episodes_that_are_too_long(monkeypatch, taken, steps, fresh):
    monkeypatch.setattr(history, "MOST_STEPS", 10)
    with open_pool(toy_builder(toys.Endless), steps=steps) as pool:
        run(pool, taken)
        snapshot = pool.snapshot()
        assert len(snapshot["action"]) == (0 if fresh else 3 * taken)
        assert sum(pool.restore(snapshot)) == fresh


def test_the_history_wraps_around_within_its_bytes(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 3 * 8 * 9)
    with open_pool(toy_builder(toys.Cue)) as pool:
        for _ in range(5):
            taken = []
            run(pool, 7, taken=taken)
            snapshot = pool.snapshot()
            (length,) = set(snapshot["lengths"])
            expected = np.array(taken)[7 - length :, 0].T.ravel()
            np.testing.assert_array_equal(snapshot["action"], expected)
    with open_pool(toy_builder(toys.Endless)) as pool:
        run(pool, 9)
        assert sum(pool.restore(pool.snapshot())) == 3


def test_a_snapshot_of_another_shape_is_refused():
    with open_pool(toy_builder(toys.Cue), 2) as pool:
        run(pool, 3)
        snapshot = pool.snapshot()
    for toy, count in [(toys.Cue, 3), (toys.GridAction, 2), (toys.DictAction, 2)]:
        with open_pool(toy_builder(toy), count) as other, pytest.raises(CheckpointError):
            other.restore(snapshot)


@pytest.mark.parametrize("toy", toys.FAULTY)
def test_after_a_fault_the_episodes_that_failed_are_saved_as_dropped(toy):
    with open_pool(toy_builder(toy, env_kwargs={"at": 21})) as pool:
        run(pool, 20)
        with pytest.raises(EnvError, match=f"{toy.__name__}-v0 failed at step 5 of"):
            run(pool, 1)
        saved = pool.snapshot()
        assert (saved["episodes"].tolist(), saved["lengths"].tolist()) == ([2] * 3, [-1] * 3)
        with pytest.raises(EnvError, match="failed earlier"):
            run(pool, 1)


def test_a_bad_last_observation_is_not_hidden_by_the_reset():
    builder = toy_builder(toys.NanObservation, env_kwargs={"at": 3 * toys.HORIZON})
    with open_pool(builder) as pool, pytest.raises(EnvError, match=r"step 8 .* is NaN"):
        run(pool, 3 * toys.HORIZON)


def test_the_quick_check_finds_an_early_fault():
    with pytest.raises(EnvError, match="is NaN"):
        open_pool(toy_builder(toys.NanObservation, env_kwargs={"at": 2}))


def test_a_factory_must_make_a_new_environment_each_time():
    env = toys.Cue()
    with pytest.raises(UsageError, match="same environment twice"):
        open_pool(EnvBuilder("Toy", factory=lambda: env))


def test_every_environment_is_closed():
    made, closed = [], []

    def factory():
        made.append(env := toys.Cue())
        env.close = lambda: closed.append(env)
        return env

    with open_pool(EnvBuilder("Toy", factory=factory)):
        assert closed == made[1::-1]  # The quick check's.
    assert sorted(map(id, closed)) == sorted(map(id, made))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((8e-6, 8, 16), (0, True)),
        ((8e-6, 8, 2, 128), (1, True)),  # They meet once a rollout.
        ((8e-6, 8, 2, 128, 1000), (0, True)),  # The run is over before a worker has started.
        ((60e-6, 16, 2), (1, True)),
        ((60e-6, 16, 1), (0, True)),
        ((1e-3, 1, 8), (0, True)),
        ((1e-3, 8, 5), (3, True)),
        ((0.1, 4, 16), (4, False)),
    ],
)
def test_workers_are_used_where_they_pay(arguments, expected):
    assert plan_processes(*arguments)[:2] == expected
