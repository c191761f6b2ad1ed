"""Text as hashed words."""

import zlib

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.envs.make.frame_stack import FrameStack
from rlapp.spaces.words import hashed
from tests import toy_envs as toys
from tests.learners import small_settings


def test_the_bits_are_those_that_the_manual_gives():
    terms = ["öffne", "die", "tür", "!", "öffne die", "die tür", "tür !"]
    expected = {zlib.crc32(term.encode()) % 256 for term in terms}
    assert set(np.flatnonzero(hashed("Öffne  die Tür!"))) == expected
    assert not hashed("").any()


def vector(num_envs):
    return gym.vector.SyncVectorEnv([toys.TextObservation] * num_envs)


gym.register("TextVector-v0", vector_entry_point=vector)


@pytest.mark.slow_except("stacked")
@pytest.mark.parametrize(
    ("env", "more"),
    [
        pytest.param(toys.env_id(toys.TextObservation), {"frame_stack": 2}, id="stacked"),
        pytest.param(toys.env_id(toys.TextObservation), {"num_workers": 1}, id="worker"),
        pytest.param(f"{__name__}:TextVector-v0", {}, id="vector"),
    ],
)
def test_missions_are_learned_and_the_policy_exports(tmp_path, env, more):
    settings = small_settings("ppo", ppo__learning_rate=0.02, eval__every=0, num_workers=0) | more
    assert rlapp.train(env, steps=3072, run_dir=tmp_path / "run", settings=settings).eval_return > 7
    arguments = [str(tmp_path / "run"), "--format=litert", f"--output={tmp_path / 'model'}"]
    exported = CliRunner().invoke(main, ["export", *arguments])
    assert exported.exit_code == 0, exported.output
    assert "crc32" in (tmp_path / "model.json").read_text()


def test_a_frame_stack_keeps_only_the_latest_text():
    stacked, plain = FrameStack(toys.TextObservation(), 3), toys.TextObservation()
    assert stacked.reset(seed=0)[0]["mission"] == plain.reset(seed=0)[0]["mission"]
    for _ in range(5):
        observation = stacked.step(0)[0]
        assert observation["mission"] == plain.step(0)[0]["mission"]
        assert observation["lamp"].tolist() == [1, 1, 1]
