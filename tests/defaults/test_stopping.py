"""An evaluation starts at once, and can be stopped at any moment."""

import signal
import subprocess
import sys

import pytest

import rlapp

FILMED = """
import os, signal, time
import gymnasium as gym, numpy as np
import rlapp

class Screen(gym.Env):
    metadata = {"render_modes": ["rgb_array"]}
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {}

    def render(self):
        import pygame
        pygame.init()
        return np.zeros((16, 16, 3), np.uint8)

rlapp.evaluate("random", 1, env=Screen, video="film.mp4")
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(5)
"""


def test_sigterm_ends_a_process_that_has_filmed_with_pygame(project, monkeypatch):
    pytest.importorskip("pygame")
    monkeypatch.delenv("SDL_NO_SIGNAL_HANDLERS", raising=False)
    assert subprocess.run([sys.executable, "-c", FILMED], check=False).returncode == -signal.SIGTERM


def test_an_endless_evaluation_plays_at_once():
    def stop_at_three(done):
        if done >= 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        rlapp.evaluate("random", 10**12, env="CartPole-v1", on_progress=stop_at_three)


@pytest.mark.parametrize("write", [1, 2, 3, 5])
def test_ctrl_c_in_the_middle_of_a_write_leaves_a_whole_dataset(cli, project, monkeypatch, write):
    minari = pytest.importorskip("minari")
    from minari.dataset.minari_storage import MinariStorage

    update, calls = MinariStorage.update_metadata, []

    def interrupted(storage, metadata):
        calls.append(metadata)
        if len(calls) == write:
            path = storage.data_path / "metadata.json"
            whole = path.read_text()
            path.write_text("")
            signal.raise_signal(signal.SIGINT)
            path.write_text(whole)
        update(storage, metadata)

    monkeypatch.setattr(MinariStorage, "update_metadata", interrupted)
    assert cli("eval", "--policy=random", "--env=CartPole-v1", "--record=log").status == 130
    episodes = list(minari.MinariDataset(project / "log" / "data"))
    assert 1 <= len(episodes) <= write and all(x.terminations[-1] for x in episodes)
