import logging
import re
import threading

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces

from rlapp.cli.main import main
from rlapp.envs.checks import thorough as checks
from rlapp.envs.checks import walk
from rlapp.envs.make.builder import EnvBuilder
from rlapp.runs.evaluation.frames import render_frame
from tests import toy_envs as toys


@pytest.fixture(autouse=True)
def short_walks_and_the_logger_kept(monkeypatch):
    monkeypatch.setattr(walk, "_STEPS", 250)
    logger = logging.getLogger("rlapp")
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))


def check_env(*arguments):
    result = CliRunner().invoke(main, ["check-env", *arguments])
    return result.exit_code, " ".join(result.output.split())


def test_a_sound_environment_passes_every_check(monkeypatch):
    monkeypatch.setattr(walk, "_STEPS", 2000)  # Enough for a passenger to arrive.
    status, report = check_env("Taxi-v4")
    assert status == 0
    topics = "spaces spaces steps observations speed masks episodes rewards determinism rendering"
    assert re.findall(r"\bok (\w+)", report) == topics.split()
    assert 'From `info["action_mask"]`' in report
    assert report.endswith("Taxi-v4 is ready to train on.")


def test_a_warning_leaves_the_status_zero_and_its_mend_works():
    status, report = check_env(toys.env_id(toys.Endless))
    assert status == 0
    assert re.search("warning episodes None ended.*--env-kwarg max_episode_steps=N", report)
    _, report = check_env(toys.env_id(toys.Endless), "--env-kwarg", "max_episode_steps=50")
    assert "ok episodes 0 terminated and 5 truncated, after 50 steps." in report


@pytest.mark.parametrize(
    ("toy", "arguments", "message"),
    [
        (toys.NanObservation, ["--env-kwarg", "at=200"], r"fault steps .*observation\[2\]` is NaN"),
        (toys.OldStep, [], "fault steps .*old `gym` API"),
        (toys.GraphObservation, [], "fault spaces .*Graph space"),
    ],
)
def test_a_fault_exits_with_one(toy, arguments, message):
    status, report = check_env(toys.env_id(toy), *arguments)
    assert status == 1
    assert re.search(message, report)


def test_a_misspelt_id_is_bad_usage():
    status, report = check_env("Taxy-v4")
    assert status == 2
    assert "Did you mean `Taxi-v4`?" in report


def variant(base, **attributes):
    """A factory of `base` with some attributes replaced. Functions are given the environment."""

    def factory():
        env = base()
        for name, value in attributes.items():
            setattr(env, name, value.__get__(env) if callable(value) else value)
        return env

    return factory


def misfit_mask():
    space = spaces.Dict(action_mask=spaces.Box(0, 1, (3,)))
    return gym.wrappers.TransformObservation(toys.Cue(), lambda x: {"action_mask": x[:3]}, space)


@pytest.mark.parametrize(
    ("factory", "topic", "message"),
    [
        (toys.ReusedArray, "observations", "reuses one array"),
        (
            variant(toys.Cue, show=lambda _: np.full(4, 2, "f")),
            "observations",
            "outside the bounds",
        ),
        (variant(toys.Cue, show=lambda _: np.zeros(4)), "observations", "has dtype float64"),
        (toys.IgnoresSeed, "determinism", "cannot be repeated"),
        (variant(toys.Cue, score=lambda env, _: env.lifetime), "determinism", "those before it"),
        (toys.LargeRewards, "rewards", "From 0 to 1000"),
        (variant(toys.Cue, score=lambda *_: 0.0), "rewards", "earned nothing"),
        (misfit_mask, "masks", "only an input"),
        (variant(toys.Cue, render=lambda _: None), "rendering", "rgb_array"),
        (
            variant(toys.Cue, metadata={"players": 2}, lock=threading.Lock()),
            "players",
            "deepcopy` failed",
        ),
    ],
)
def test_each_flaw_gets_its_own_warning_and_no_other(factory, topic, message):
    findings = checks.check_env(EnvBuilder("Toy", factory=factory), 8, render_frame)
    (flaw,) = (finding for finding in findings if finding.level != "ok")
    assert (flaw.topic, flaw.level) == (topic, "warning")
    assert message in flaw.text


class Wage(toys.Cue):
    def score(self, action):
        return 0.5

    def info(self):
        return {"to_play": self.steps % 2}


def test_a_reward_that_never_varies_and_an_undeclared_player_are_warnings():
    status, report = check_env(f"{__name__}:Wage")
    assert status == 0
    assert "warning rewards It never varies" in report
    assert re.search(r'warning players `info\["to_play"\]`.*metadata\["players"\] = 2', report)
    assert "warning" not in check_env("CartPole-v1")[1]
