"""A callback's calls on training's instances, of every kind, without a learner."""

import json
from collections import OrderedDict
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rlapp import CheckpointError, EnvError, RunState, UsageError
from rlapp.envs.kinds import open_environment
from rlapp.envs.vector import changes
from rlapp.envs.vector import instances as instances_module
from tests.envs.pools import SHARED, assert_same, collect, instances_of
from tests.processes import ROOT
from tests.toy_envs.levels import Levels

LEVELS = "tests.toy_envs.levels:Levels-v0"
EXAMPLES = ROOT / "examples" / "environments"


class Session:
    """What a callback and the learner see of some replicas' environments."""

    def __init__(self, instances, builder, replicas):
        self.instances, self.builder = instances, builder
        self.envs = [
            open_environment(builder, instances, stream=x, cores=2) for x in range(replicas)
        ]
        self.env = self.envs[0]
        run = self.run = RunState(Path(), None, 100, steps=1, envs=self.envs)
        self.set, self.call = run.set_env_attr, run.call_env

    def play(self, steps):
        """`[steps, B]` observations and rewards."""
        self.env.take_back()
        seen, rewards = [], []
        for _ in range(steps):
            rollout = collect(self.env, lambda _: [np.ones(self.env.num_envs, int)])
            seen.append(next(iter(self.env.observe().values())))
            rewards.append(rollout.outcomes["reward"][0].copy())
        return np.array(seen), np.array(rewards)


@contextmanager
def session(env=LEVELS, replicas=1, saved=None, **settings):
    with instances_of(env, **{"num_envs": 3, "num_workers": 0} | settings) as opened:
        own = Session(*opened, replicas)
        own.afresh = None if saved is None else own.env.restore(saved)
        yield own


@pytest.mark.parametrize("num_workers", [0, 2, "auto"])
def test_calls_reach_the_layer_that_has_the_name(num_workers, monkeypatch):
    monkeypatch.setattr(instances_module, "plan_processes", lambda *_: SHARED)
    wrappers = [{"name": "tests.toy_envs.levels:Scaled"}]
    with session(num_workers=num_workers, wrappers=wrappers, frame_stack=2) as own:
        own.set("level", 3)
        own.set("scale", 10)
        assert (own.play(2)[1] == 30).all()
        assert own.call("set_level", level=4) == ["level 4"] * 3
        assert (own.play(2)[1] == 40).all()
        assert own.call("level") == [4] * 3


def test_values_keep_their_types_and_are_not_shared():
    value = {
        "numbers": [1, 2.0, True, None, float("inf"), 2**70, np.float32(0.1), np.bool_(True)],
        (1, "key"): ({"tuple": 1}, np.arange(6, dtype=np.int8).reshape(2, 3).T, np.array(1.5)),
    }
    with session() as own:
        own.set("anything", value)
        saved = own.env.snapshot()
    with session(saved=saved) as own:
        first, second, _ = own.call("anything")
    assert repr(first) == repr(second) == repr(value)
    assert first["numbers"] is not second["numbers"]


def test_a_change_at_step_0_holds_for_the_first_episodes():
    with session() as plain:
        lengths = plain.call("left")
    with session() as own:
        own.run.steps = 0
        own.set("level", 7)
        assert_same(own.env.observe()["observation"], [[7, 7, 0]] * 3)
        assert own.call("left") == lengths
        own.play(2)
        saved, expected = own.env.snapshot(), own.play(3)
    with session(saved=saved) as own:
        assert not own.afresh.any()
        assert_same(own.play(3), expected)


def test_a_restore_within_episodes_goes_on_exactly():
    def change(own, step):
        if step % 3 == 0:
            own.set("level", step)
        if step % 4 == 0:
            own.call("harder")
        if step % 7 == 0:
            own.call("set_level", -step)

    def play(own, steps):
        for step in steps:
            change(own, step)
            yield own.env.snapshot(), own.play(1)

    with session() as own:
        snapshots, results = zip(*play(own, range(24)), strict=True)
    for step in (0, 3, 6, 8, 9, 14):
        with session(saved=snapshots[step], num_workers=int(step == 9)) as own:
            assert not own.afresh.any()
            assert_same(own.play(1), results[step])
            later = list(play(own, range(step + 1, 24)))
            assert_same(later, list(zip(snapshots, results, strict=True))[step + 1 :])


def test_what_a_new_instance_is_given(tmp_path):
    log = tmp_path / "log"
    settings = {"env_kwargs": {"log": str(log)}, "num_envs": 1}
    with session(**settings) as own:
        own.call("set_level", 50)
        own.call("set_level", 10)
        for value in range(3):
            own.call("harder")
            own.call("tune", "wind", value)
            own.call("tune", "rain", -value)
            own.call("ring", f"dong{value}")
            own.call("ring")
        own.play(12)
        saved = own.env.snapshot()
    log.unlink()
    with session(saved=saved, **settings) as own:
        assert own.call("level") == [13]
        assert own.call("weather") == [{"wind": 2, "rain": -2}]
    assert log.read_text() == "dong0\ndong1\ndong2\n"


def test_the_record_of_setters_does_not_grow(monkeypatch):
    monkeypatch.setattr(changes, "MOST_ALIKE", 5)
    with session(env_kwargs={"lengths": [4, 5]}, num_envs=1) as own:
        counts = []
        for step in range(100, 300):
            own.set("anything", step)
            own.call("set_level", step)
            own.call("tune", "wind", [step] * (3 + step % 2))
            own.call("show")
            own.play(1)
            counts.append(len(own.env.history.changes.standing()))
    assert max(counts[100:]) == max(counts[:40])


def test_more_calls_that_add_up_than_can_be_kept_are_refused_by_name(monkeypatch):
    monkeypatch.setattr(changes, "MOST_ALIKE", 2)
    monkeypatch.setattr(changes, "MOST_CALLS", 8)

    def go_on(own):
        for _ in range(20):
            own.call("harder")
            own.play(4)

    with session(env_kwargs={"lengths": [4, 5]}, num_envs=1) as own:
        with pytest.raises(UsageError, match="calls of `harder` add up"):
            go_on(own)
        assert own.call("level") == [1 + len(own.env.history.changes.standing())]
        assert own.call("level")[0] > 8


def test_a_run_stored_before_left_out_parts_were_watched_goes_on():
    errand = {"env": "tests.defaults.wrapped_envs:Errand", "env_kwargs": {"changes": "within"}}
    with session(**errand) as own:
        saved = own.env.snapshot()
        own.play(4)
        with pytest.raises(UsageError, match=r"observation\.board\.note"):
            own.env.take_info()
    del saved["watches_left_out"]
    with session(**errand, saved=saved) as own:
        own.play(4)
        own.env.take_info()
        assert "watches_left_out" not in own.env.snapshot()


def test_an_episode_with_too_many_changes_starts_afresh_with_the_latest(monkeypatch):
    monkeypatch.setattr(changes, "MOST_BYTES", 200)
    with session(env_kwargs={"lengths": [999, 1000]}) as own:
        for step in range(100):
            own.set("anything", step)
            own.play(1)
        saved = own.env.snapshot()
    assert saved["changes"].size < 2000
    with session(saved=saved) as own:
        assert own.afresh.all()
        assert own.call("anything") == [99] * 3


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_restarted_instance_is_changed_too_and_resumes_exactly(tmp_path, num_workers):
    flag = tmp_path / "flag"
    with session(num_workers=num_workers, recovery={"env_restarts": 1}) as own:
        own.set("breaks", str(flag))
        own.play(2)
        own.call("harder")
        own.call("harder")
        flag.touch()
        seen, rewards = own.play(2)
        assert own.instances.restarts.count == 1
        assert_same(seen[1, :, :2], [[3, 3], [1, 3], [1, 3]])
        assert (rewards[1] == 3).all()
        saved, expected = own.env.snapshot(), own.play(12)
    with session(saved=saved) as own:
        assert not own.afresh.any()
        assert_same(own.play(12), expected)


def itself():
    value = []
    value.append(value)
    return value


def test_mistakes_are_named_and_change_nothing(tmp_path):
    flag = tmp_path / "flag"
    with session() as plain:
        plain.play(2)
        plain.set("level", 2)
        expected = plain.play(15)
    with session(num_workers=2) as own:
        own.play(2)
        own.set("level", 2)
        left = own.call("left")
        assert len(set(left)) > 1  # So that only some instances refuse.
        flag.touch()
        for kind, words, call, *arguments in [
            (UsageError, "no attribute `levle`. Did you mean `level`", own.set, "levle", 1),
            (UsageError, "no attribute `zzz`. Check the name", own.call, "zzz"),
            (UsageError, "is a method", own.set, "harder", 1),
            (UsageError, "is no method", own.call, "level", 1),
            (UsageError, "no plain attribute name", own.set, "unwrapped.level", 1),
            (UsageError, "no plain attribute name", own.call, "__init__"),
            (UsageError, "training keeps the episodes", own.call, "reset"),
            (UsageError, "is not needed", own.call, "set_wrapper_attr", "__class__", 1),
            (UsageError, "`level` cannot be stored.*`function`", own.set, "level", [itself]),
            (UsageError, "`OrderedDict`", own.call, "set_level", OrderedDict()),
            (UsageError, "array of Python objects", own.set, "level", np.array([None])),
            (UsageError, "contains itself", own.set, "level", itself()),
            (EnvError, r"(?s)`set_level\(9, .*too steep", own.call, "set_level", 9, left[-1]),
            (EnvError, r"`lock\(\)` cannot be sent from a worker", own.call, "lock"),
            (EnvError, "exit status 3", own.call, "die_once", str(flag)),
        ]:
            with pytest.raises(kind, match=words):
                call(*arguments)
        assert not own.env.take_back().any()
        assert_same(own.play(15), expected)


def test_a_worker_that_dies_in_a_call_is_restarted(tmp_path):
    (flag := tmp_path / "flag").touch()
    with session(num_workers=1, recovery={"env_restarts": 1}) as own:
        own.call("harder")
        assert own.call("die_once", str(flag)) == [None] * 3
        assert (own.instances.restarts.count, own.call("level")) == (1, [2] * 3)


def test_a_call_that_fails_in_one_replica_is_undone_in_all():
    with session(replicas=2, num_envs=1) as own:
        first, second = own.call("left")
        assert first != second
        with pytest.raises(EnvError, match="too steep"):
            own.call("set_level", 9, refused_by=second)
        assert own.call("level") == [1, 1]
        assert not any("changes" in env.snapshot() for env in own.envs)


@pytest.mark.parametrize("exclusive", [False, True])
def test_evaluation_sees_no_change(exclusive):
    def play(own, evaluates):
        for level in (5, 6, 7):
            if evaluates:
                with own.instances.eval_envs(own.builder, own.env.description) as envs:
                    assert envs.start(0, 0)[0]["observation"].tolist() == [1, 1, 0]
            own.set("level", level)
            yield own.play(3)

    with session(num_envs=1) as plain:
        expected = list(play(plain, evaluates=False))
    with session(num_envs=1, exclusive=exclusive) as own:
        assert_same(list(play(own, evaluates=True)), expected)


class Capped(gym.vector.VectorRewardWrapper):
    max_reward = 99

    def rewards(self, rewards):
        return np.minimum(rewards, self.max_reward)


def sync_vector():
    return Capped(gym.vector.SyncVectorEnv([Levels] * 2))


def async_vector():
    return gym.vector.AsyncVectorEnv([Levels] * 2, context="spawn")


@pytest.mark.parametrize("settings", [{}, {"frame_stack": 2}])
def test_each_environment_of_a_gymnasium_vector_is_an_instance(settings):
    with session(sync_vector, num_envs=2, **settings) as own:
        own.set("level", 4)
        own.set("anything", [1, 2])  # Not one value for each row, as `set_attr` would take it.
        own.call("harder")
        own.set("max_reward", 4.5)
        assert (own.play(2)[1] == 4.5).all()
        saved = own.env.snapshot()
    with session(sync_vector, num_envs=2, saved=saved, **settings) as own:
        count = 4 if settings else 2  # Under a wrapper, each row is a vector of its own.
        assert own.call("level") == [5] * count
        assert own.call("anything") == [[1, 2]] * count


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_an_asynchronous_vector_outlives_mistakes():
    with session(async_vector, num_envs=2) as own:
        own.set("anything", [1, 2])
        own.call("harder")
        with pytest.raises(UsageError, match="no attribute `levle`"):
            own.call("levle")
        with pytest.raises(EnvError, match="TypeError"):
            own.call("set_level")
        assert (own.call("level"), own.call("anything")) == ([2, 2], [[1, 2]] * 2)
        assert own.env.take_back().all()


@pytest.mark.parametrize(("file", "count"), [("river_vector.py", 1), ("river_team.py", 2)])
def test_a_vector_and_a_team_keep_a_change_through_a_restore_and_a_restart(file, count):
    pytest.importorskip("pettingzoo")
    settings = {"num_envs": 6, "env_kwargs": {"current": 0.0}, "recovery": {"env_restarts": 1}}
    with session(str(EXAMPLES / file), **settings) as own:
        own.run.steps = 0
        own.set("current", 1.0)  # No boat gets anywhere.
        assert own.play(3)[0][-1].max() == 0
        saved = own.env.snapshot()
    with session(str(EXAMPLES / file), saved=saved, **settings) as own:
        assert own.call("current") == [1.0] * count
        own.env.ask(lambda env: [env])[0].batch.env.step = None
        assert own.play(4)[0][-1].max() == 0
        assert own.instances.restarts.count == 1


def test_a_game_is_reached_under_pettingzoos_wrappers():
    pettingzoo = pytest.importorskip("pettingzoo")
    made = []

    def make():
        made.append(pettingzoo.make("aec", "classic/tictactoe-v3"))
        return made[-1]

    with session(make, num_envs=4) as own:
        own.set("screen_height", 77)
        assert own.call("screen_height") == [77, 77]
    assert [game.unwrapped.screen_height for game in made[-2:]] == [77, 77]
    assert made[-1] is not made[-1].unwrapped


def test_a_compiled_environment_is_refused_with_the_mend():
    with session("CartPole-v1") as own, pytest.raises(UsageError, match="`compiled_env=false`"):
        own.set("length", 1.0)
    with session("CartPole-v1", compiled_env=False) as own:
        own.set("length", 1.0)
        assert own.call("length") == [1.0] * 3
    compiled = str(EXAMPLES / "river_tensorflow.py")
    with session(compiled, compiled_env=False) as own, pytest.raises(UsageError, match="compiled"):
        own.set("current", 1.0)


def stored(*change):
    text = json.dumps({"settled": [change], "recent": []})
    return {"changes": np.frombuffer(text.encode(), np.uint8)}


@pytest.mark.parametrize(
    "change",
    [
        ("__class__", True, '[[1], {"dict": []}]', False),
        ("spec.entry_point", True, '[["x"], {"dict": []}]', False),
        ("set_wrapper_attr", False, '[["__doc__", 1], {"dict": []}]', False),
        ("level", True, '[[{"array": "AAAA"}], {"dict": []}]', False),
        ("level", True, '[[], {"dict": []}]', False),
        ("level",),
    ],
)
def test_a_checkpoint_is_held_to_the_same_rules(change):
    with session() as own, pytest.raises(CheckpointError, match="changes to the environment"):
        own.env.restore(own.env.snapshot() | stored(*change))


def test_a_saved_change_that_no_longer_fits_is_named(monkeypatch, caplog):
    monkeypatch.setattr(changes.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(changes.logger, "propagate", False)
    with session() as own:
        saved = own.env.snapshot()
        assert not own.env.restore(saved | stored("gone", True, '[[1], {"dict": []}]', False)).any()
        [warning] = caplog.messages
        assert "goes on without `gone = 1`" in warning
        with pytest.raises(EnvError, match="repeats what its callbacks did: `level = 'x'`"):
            own.env.restore(saved | stored("level", True, '[["x"], {"dict": []}]', False))
