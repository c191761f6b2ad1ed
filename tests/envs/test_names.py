"""Classes and files in place of ids, and messages that name the real cause."""

import sys
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlapp.configs.loader import resolve
from rlapp.envs.checks.probe import opened, probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import RlappError, UsageError
from tests import toy_envs as toys
from tests.envs.pools import open_pool, run

SOURCE = """
from gymnasium import Env, Wrapper, spaces
from gymnasium.envs.classic_control import CartPoleEnv

class Same(Wrapper): ...

class Dial(Env):
    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 3, {}
    def step(self, action): return 4, 1.0, True, False, {}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my sims").mkdir()
    for name in ("dial.py", "my sims/dial.py"):
        (tmp_path / name).write_text(SOURCE)
    yield tmp_path
    sys.modules.pop("dial", None)


@pytest.mark.parametrize("name", ["dial:Dial", "dial.py:Dial", "dial.py", "my sims/dial.py"])
def test_a_class_or_a_file_stands_for_an_id(project, name):
    builder = EnvBuilder.from_config(resolve(name))
    with open_pool(builder, num_workers=int(" " in name)) as pool:
        assert run(pool, 1)[0][1].tolist() == [4] * 3


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        (
            "dial.py",
            "class Knob(Dial): ...",
            "Name one: dial.py:Dial, dial.py:Knob",
        ),
        ("dial.py", "del Dial", "defines no environments"),
        ("dial:Dail", "", "Did you mean `dial:Dial`"),
        ("dial:Same", "", "is a wrapper"),
        ("dial:make", "def make(): raise SystemExit", "not a subclass of `gymnasium.Env`"),
        ("dial:Go", "Go = type('Game', (), {'__module__': 'pyspiel'})", "an OpenSpiel game"),
    ],
)
def test_a_wrong_class_gets_its_mend(project, name, more, message):
    (project / "dial.py").write_text(f"{SOURCE}\n{more}")
    with pytest.raises(RlappError, match=message):
        EnvBuilder(name).make()


class NoInfo(toys.Cue):
    def info(self):
        return None


class OnlySeed(toys.Cue):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class TwoGoals(toys.Cue):
    def score(self, action):
        return np.array([1.0, 10.0])


class TextOnly(toys.Cue):
    metadata: ClassVar = {"render_modes": ["human"]}

    def __init__(self, render_mode=None):
        assert render_mode in (None, "human")
        super().__init__()


@pytest.mark.parametrize(
    ("toy", "message"),
    [
        (NoInfo, "`info` is None. Return a dict from `reset`"),
        (OnlySeed, r"def reset\(self, \*, seed=None, options=None\)"),
        (toys.Licensed, "needs `licence`. Add --env-kwarg licence=VALUE"),
        (TwoGoals, "--set reward_weights=1,1"),
    ],
)
def test_the_cause_is_named_and_nothing_else_is_blamed(toy, message):
    with pytest.raises(RlappError, match=message) as caught:
        probe(EnvBuilder(f"{toy.__name__}-v0", {"max_episode_steps": 9}))
    assert "`gym`" not in str(caught.value)
    assert "Traceback" not in str(caught.value)


def test_the_mend_for_a_vector_reward_works():
    config = resolve("TwoGoals-v0", overrides={"reward_weights": [2, 0.5]})
    with opened(EnvBuilder.from_config(config)) as adapter:
        assert adapter.step({"action": np.int64(0)})[1] == 7


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_a_missing_render_mode_is_named():
    assert not probe(EnvBuilder("TextOnly-v0")).renders
    with pytest.raises(UsageError, match="has no `rgb_array` mode, only human"):
        EnvBuilder("TextOnly-v0").make("rgb_array")


def test_a_sequence_is_seen_and_one_of_sequences_is_left_out_and_named():
    stops = spaces.Sequence(spaces.Discrete(9))
    space = spaces.Dict(cue=toys.Cue.observation_space, plans=spaces.Sequence(stops), stops=stops)

    def factory():
        return gym.wrappers.TransformObservation(
            toys.Cue(), lambda cue: {"cue": cue, "plans": ((1, 2),), "stops": (1, 2)}, space
        )

    found = probe(EnvBuilder("Toy", factory=factory, frame_stack=2))
    assert list(found.description.observation_fields) == ["observation.cue", "observation.stops"]
    assert found.left_out == ("`observation.plans` (a Sequence)",)


def test_a_class_is_not_taken_for_gymnasiums_id_of_the_same_name(tmp_path):
    file = tmp_path / "namesake.py"
    file.write_text(
        "import gymnasium as gym\n"
        "class Acrobot(gym.Env):\n"
        "    observation_space = action_space = gym.spaces.Discrete(17)\n"
    )
    assert EnvBuilder(f"{file}:Acrobot").make().action_space.n == 17
    assert EnvBuilder(f"{file}:Acrobot-v1").make().action_space.n == 3
