import sys
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest

from rlapp.configs.loader import config_from_dict
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.errors import EnvError, UsageError
from tests import toy_envs as toys


def make(env, render_mode=None, **settings):
    return EnvBuilder.from_config(config_from_dict({"env": env, **settings})).make(render_mode)


def test_keyword_arguments_and_wrappers_apply_innermost_first():
    wrappers = [
        {"name": "ClipReward", "kwargs": {"min_reward": 0, "max_reward": 0.25}},
        {"name": "tests.envs.test_builder:doubled"},
    ]
    env = make("CartPole-v1", env_kwargs={"max_episode_steps": 2}, wrappers=wrappers)
    env.reset(seed=0)
    assert [env.step(0)[1:4] for _ in range(2)] == [(0.5, False, False), (0.5, False, True)]


def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


def described(env):
    return str(env)


def test_only_the_time_limit_wraps_a_plain_id():
    env = make("CartPole")
    assert env.env is env.unwrapped
    assert (env.spec.id, env.spec.max_episode_steps) == ("CartPole-v1", 500)


@pytest.mark.parametrize(
    "toy", [x for x in toys.OBSERVATION_KINDS if x not in (toys.ReusedArray, toys.TextObservation)]
)
def test_frames_stack_as_gymnasium_stacks_them(toy):
    ours = make(toys.env_id(toy), frame_stack=3)
    theirs = gym.wrappers.FrameStackObservation(toy(), 3)
    for seed in range(2):
        np.testing.assert_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0])
        for _ in range(5):
            observation = ours.step(0)[0]
            np.testing.assert_equal(observation, theirs.step(0)[0])
            assert ours.observation_space.contains(observation)


def test_a_stack_names_the_shape_of_the_frame_that_is_wrong():
    with pytest.raises(EnvError, match=r"has shape \(1,\), but its space declares \(4,\)"):
        probe(EnvBuilder(toys.env_id(toys.WrongShape), {"at": 2}, frame_stack=4))


def test_atari_and_the_built_in_games_need_no_import():
    wrappers = [{"name": "AtariPreprocessing"}]
    env = make("ALE/Pong-v5", env_kwargs={"frameskip": 1}, wrappers=wrappers, frame_stack=4)
    observation, _ = env.reset(seed=0)
    assert (observation.shape, observation.dtype) == ((4, 84, 84), np.uint8)
    assert make("rlapp/TicTacToe-v0").metadata["players"] == 2


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("cartpol-v1", {}, "Did you mean `CartPole-v1`"),
        ("LunarLander-v2", {}, "retired.*`LunarLander-v3`"),
        ("Hopper-v3", {}, "retired.*`Hopper-v5`"),
        ("Zebra-v0", {}, "write `my_module:Zebra-v0`"),
        ("not an id", {}, "There is no environment"),
        ("tests.toy_envs:Recal-v0", {}, "Did you mean `tests.toy_envs:Recall-v0`"),
        ("tests.toy_envs:Zebra-v0", {}, r'gymnasium.register\("Zebra-v0"'),
        ("no_such_module:Zebra-v0", {}, "no module `no_such_module`"),
        (
            "FrozenLake-v1",
            {"env_kwargs": {"slippery": 0}},
            "`slippery`. Did you mean `is_slippery`",
        ),
        ("Pendulum-v1", {"env_kwargs": {"zzz": 0}}, "It takes: render_mode, g"),
        ("FrozenLake-v1", {"env_kwargs": {"map_name": "9x9"}}, "(?s)'9x9'.*KeyError"),
        ("CartPole-v1", {"wrappers": [{"name": "ClipRewards"}]}, "Did you mean `ClipReward`"),
        ("CartPole-v1", {"wrappers": [{"name": "TimeLimit"}]}, "max_episode_steps"),
        ("CartPole-v1", {"wrappers": [{"name": f"{__name__}:described"}]}, "returned a str"),
        (FACTORY_ENV, {}, "must be given again"),
    ],
)
def test_a_mistake_gets_its_mend(env, settings, message):
    with pytest.raises(UsageError, match=message):
        make(env, **settings)


@pytest.mark.parametrize(
    ("env", "package", "extra"),
    [
        ("LunarLander-v3", "Box2D", "box2d"),
        ("Hopper-v5", "mujoco", "mujoco"),
        ("ALE/Pong-v5", "ale_py", "atari"),
    ],
)
def test_a_missing_extra_gets_the_install_command(monkeypatch, env, package, extra):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(gym.registry, "ALE/Pong-v5", raising=False)
    with pytest.raises(UsageError, match=rf'pip install "gymnasium\[{extra}\]"'):
        make(env)


def test_a_factory_is_named_and_can_render():
    config = config_from_dict({"env": FACTORY_ENV})
    assert EnvBuilder.from_config(config, toys.Cue).name == "Cue"
    for factory in (toys.Cue, lambda: toys.Cue()):
        builder = EnvBuilder.from_config(config, factory)
        assert builder.make().render_mode is None
        assert builder.make("rgb_array").render_mode == "rgb_array"


def test_what_is_not_an_environment_is_refused(monkeypatch):
    old = type("Env", (), {"__module__": "gym.core"})
    monkeypatch.setitem(gym.registry, "Old-v0", gym.envs.registration.EnvSpec("Old-v0", old))
    with pytest.raises(EnvError, match="old `gym` API"):
        make("Old-v0")
    with pytest.raises(UsageError, match="old `gym` API"):
        EnvBuilder("Old", factory=old).make()
    with pytest.raises(UsageError, match="returned a list"):
        EnvBuilder("Many", factory=lambda: [toys.Cue()]).make()
    with pytest.raises(EnvError, match="no `observation_space`"):
        EnvBuilder("Bare", factory=gym.Env).make()


def test_a_failing_constructor_shows_the_users_traceback():
    with pytest.raises(EnvError, match=r"(?s)test_builder.py.*ZeroDivisionError") as caught:
        EnvBuilder("Toy", factory=lambda: 1 / 0).make()
    assert "make/builder.py" not in str(caught.value)


class WithoutInit(gym.Env):
    metadata: ClassVar = {"render_modes": []}
    observation_space = action_space = gym.spaces.Discrete(2)


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_a_class_without_init_is_told_how_to_render_or_take_arguments(monkeypatch):
    spec = gym.envs.registration.EnvSpec("WithoutInit-v0", WithoutInit)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(UsageError, match="cannot render"):
        make(spec.id, "rgb_array")
    with pytest.raises(UsageError, match="takes no keyword arguments"):
        make(spec.id, env_kwargs={"size": 3})
