"""A user's own `CompiledEnv`: what it may hold, what is refused, and how a copy is compared."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from gymnasium import spaces

import rlapp
from examples.environments.cartpole_tensorflow import CartPole
from examples.environments.river_tensorflow import River
from rlapp import EnvError, Step, UsageError
from rlapp.cli.main import main
from rlapp.envs.compiled import batch
from rlapp.runs.storage.metrics import read_metrics
from rlapp.spaces.description import MASK
from tests.envs.kinds import EXAMPLES, play, river, training_env
from tests.learners import small_settings
from tests.processes import finish, start


class Clock(rlapp.CompiledEnv):
    """Counts to 3 from a random offset, in a nested state. Only the count's action is legal."""

    observation_space = spaces.Dict(
        count=spaces.Discrete(4), rest=spaces.Tuple([spaces.Box(0, 1, (2,))])
    )
    action_space = spaces.Discrete(4)

    def reset(self, key, count):
        offset = tf.random.stateless_uniform([count, 2], key)
        return {"count": tf.zeros([count], tf.int32), "more": (offset, tf.zeros([count], tf.int8))}

    def step(self, state, action, key):
        legal = tf.cast(action, tf.int32) == state["count"]
        state["count"] += 1
        over = state["count"] == 3
        return Step(state, legal, False, over, success=legal, info={"count": state["count"]})

    def observe(self, state):
        return {"count": state["count"], "rest": (state["more"][0],)}

    def action_mask(self, state):
        return tf.one_hot(state["count"], 4) > 0


@pytest.mark.parametrize("most_bytes", [2**25, 0])
def test_a_nested_state_is_reset_whether_or_not_it_is_drawn_ahead(monkeypatch, most_bytes):
    monkeypatch.setattr(batch, "_MOST_BYTES_DRAWN", most_bytes)
    with training_env(Clock) as env:
        rows = play(env, 9, lambda row, number, seen: int(seen[MASK].argmax()))
    offsets = set()
    for steps in rows:
        assert [x["final"]["observation.count"] for x in steps] == [1, 2, 3] * 3
        assert [x["truncated"] for x in steps] == [False, False, True] * 3
        np.testing.assert_array_equal([x["success"] for x in steps], [np.nan, np.nan, 1] * 3)
        offsets |= {x[when]["observation.rest.0"][0] for x in steps for when in ("seen", "final")}
    assert len(offsets) == 3 * len(rows)


@pytest.mark.slow
def test_its_info_and_success_reach_the_logs_and_the_report(tmp_path):
    settings = small_settings("ppo", ppo__rollout_steps=18, xla="auto", eval__every=0, log__every=0)
    rlapp.train(Clock, steps=144, run_dir=tmp_path, settings=settings)
    [row] = read_metrics(tmp_path)
    expected = {"info/count": 2, "info_sum/count": 6, "info_last/count": 3}
    for prefix in ("", "eval/"):
        assert {tag: row[prefix + tag] for tag in expected} == expected
    assert row["rollout/success_rate"] == row["eval/success_rate"] == 1


def changed(**methods):
    return type("Broken", (River,), methods)


def stepping(change):
    """A river whose reward is `change(place, key)`."""
    return changed(step=lambda _, state, __, key: Step(state, change(state["place"], key), False))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (stepping(lambda x, _: 1.0 if x[0] > 0 else 0.0), "(?s)`step` of.*Python's `if`.*<lambda>"),
        (stepping(lambda x, _: np.sin(x)), "NumPy is used on a tensor"),
        (stepping(lambda x, _: tf.random.uniform(x.shape)), "RandomUniform draws random numbers"),
        (stepping(lambda x, _: tf.numpy_function(np.abs, [x], tf.int32)), "PyFunc calls Python"),
        (stepping(lambda x, _: x[:, None]), r"`reward` has the shape \(\d, 1\)"),
        (
            stepping(lambda x, _: tf.strings.length(tf.as_string(x))),
            "no kernel for its op AsString",
        ),
        (changed(step=lambda _, state, *__: (state, 1.0, False)), "Return an `rlapp.Step`"),
        (
            changed(step=lambda _, s, *__: Step({"place": s["place"] / 2}, 0.0, False)),
            r"`state/place` is float64 .* from `reset` it is int32",
        ),
        (changed(step=lambda _, s, *__: Step({"at": s["place"]}, 0, False)), "holds state/at"),
        (changed(reset=lambda *_: {"place": tf.zeros([])}), "first axis of `count`"),
        (changed(observe=lambda _, s: s["place"][:, None]), "`observation_space` asks for"),
        (changed(action_space=None), "no `action_space`"),
    ],
)
def test_what_cannot_be_compiled_is_named(kind, cause):
    with pytest.raises(EnvError, match=cause), training_env(kind):
        pass


@pytest.mark.slow
def test_tensors_made_on_import_leave_the_devices_to_rlapp(tmp_path):
    source = (EXAMPLES / "river_tensorflow.py").read_text() + "\nTABLE = tf.constant([1.0])\n"
    (tmp_path / "mine.py").write_text(source)
    arguments = ("--steps", 1, "--replicas", 2, "--set", "eval.episodes=0", "--json")
    _, messages = finish(start("train", "mine.py", *arguments, cwd=tmp_path))
    assert "CPU:0, CPU:1" in messages


class HeavierPole(CartPole):
    def step(self, state, action, key):
        step = super().step(state, action, key)
        return step._replace(state=step.state + np.float32([0, 0, 0, 0.002]))


class WiderStart(CartPole):
    def reset(self, key, count):
        return super().reset(key, count) + 0.3


class LateFall(CartPole):
    def step(self, state, action, key):
        return super().step(state, action, key)._replace(terminated=tf.abs(state[:, 2]) > 0.5)


class StrongerCurrent(River):
    def __init__(self):
        super().__init__(current=0.5)


class BlindPendulum(rlapp.CompiledEnv):
    observation_space = gym.make("Pendulum-v1").observation_space
    action_space = gym.make("Pendulum-v1").action_space

    def __init__(self):
        from rlapp.envs.compiled.pendulum import Pendulum

        pendulum = Pendulum()
        self.reset, self.step, self.observe = pendulum.reset, pendulum.step, pendulum.observe

    reset = step = None


class Pendulum(BlindPendulum):
    def state_of(self, original):
        return [np.angle(np.exp(1j * original.state[0])), original.state[1]]


@pytest.mark.slow_except("river_jax", "HeavierPole", "WiderStart", "StrongerCurrent", "Acrobot")
@pytest.mark.parametrize(
    ("original", "copy", "finding"),
    [
        ("CartPole-v1", str(EXAMPLES / "cartpole_tensorflow.py"), "ok copy It agrees"),
        (river("python"), river("tensorflow"), "ok copy It agrees"),
        (river("python"), river("jax"), "ok copy It agrees"),
        ("Pendulum-v1", f"{__name__}:Pendulum", "ok copy It agrees"),
        ("Pendulum-v1", f"{__name__}:BlindPendulum", "warning copy Not compared"),
        (
            "CartPole-v1",
            f"{__name__}:HeavierPole",
            "At step 1 of the episode with seed 0, after action 1, `observation[3]` is -0.3",
        ),
        ("CartPole-v1", f"{__name__}:WiderStart", "At the start of the episode with seed 0"),
        ("CartPole-v1", f"{__name__}:LateFall", "is True in the original, and False in the copy"),
        (river("python"), f"{__name__}:StrongerCurrent", "their odds differ"),
        ("Acrobot-v1", river("tensorflow"), "their spaces or masks differ"),
    ],
)
def test_check_env_compares_a_copy_with_its_original(original, copy, finding):
    result = CliRunner().invoke(main, ["check-env", original, "--set", f"compiled_env={copy}"])
    assert finding in " ".join(result.output.split())
    assert (result.exit_code == 0) == finding.startswith(("ok", "warning"))


class Marked(River):
    def step(self, state, action, key):
        return super().step(state, action, key)._replace(info={"copy": 1.0})


def test_training_uses_the_copy_and_evaluation_the_original(tmp_path):
    settings = small_settings("ppo", compiled_env=f"{__name__}:Marked", log__every=0)
    kwargs = {"max_episode_steps": 3}
    rlapp.train(river("python"), steps=64, run_dir=tmp_path, settings=settings, env_kwargs=kwargs)
    [row] = read_metrics(tmp_path)
    assert (row["rollout/ep_rew_mean"], row["eval/mean_reward"]) == pytest.approx((-0.3, -0.3))
    assert {tag for tag in row if "info/" in tag} == {"info/copy", "eval/info/pushed"}
    assert f"{__name__}:Marked" in CliRunner().invoke(main, ["inspect", str(tmp_path)]).output


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"compiled_env": river("vector")}, "which is not compiled"),
        ({"compiled_env": river("tensorflow"), "frame_stack": 2}, "without frame_stack"),
        ({"compiled_env": "River"}, "true, false, `module:Class`"),
    ],
)
def test_a_copy_that_cannot_stand_in_is_refused(settings, cause):
    with pytest.raises(UsageError, match=cause), training_env(river("python"), **settings):
        pass
