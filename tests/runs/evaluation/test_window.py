import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from PIL import ImageGrab

from rlapp.errors import UsageError
from rlapp.runs.evaluation import window as window_module
from rlapp.runs.evaluation.evaluate import evaluate
from rlapp.runs.evaluation.scoring import Episodes, watch
from rlapp.runs.evaluation.window import Window
from tests.runs.evaluation.fakes import Corridor, FakePolicy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="displays are set as on Linux")


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def xvfb():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "640x480x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield f":{int(server.stdout.readline())}"
        server.terminate()


@pytest.fixture
def display(xvfb, monkeypatch):
    monkeypatch.setenv("DISPLAY", xvfb)
    return xvfb


def window_processes():
    children = psutil.Process().children()
    return [child for child in children if "window_process" in " ".join(child.cmdline())]


def press_escape():
    find = ["search", "--sync", "--onlyvisible", "--class", "rlapp"]
    subprocess.run(["xdotool", *find, "windowfocus", "--sync"], timeout=20, check=True)
    # A command of its own: one aimed at the window would leave the key down when it closes.
    subprocess.run(["xdotool", "key", "Escape"], check=True)


class Escaping(Corridor):
    """The viewer presses Esc as soon as there is a window."""

    def step(self, action):
        if self.left == self.length:
            press_escape()
        return super().step(action)


def test_with_no_display_it_says_to_film():
    with pytest.raises(UsageError, match="--video"):
        evaluate(FakePolicy(Corridor), render=True)


def test_a_display_that_does_not_answer_is_no_display(monkeypatch, tmp_path):
    monkeypatch.setenv("DISPLAY", str(tmp_path / "nothing"))
    with pytest.raises(UsageError, match="--video"):
        Window("rlapp")
    assert not window_processes()


def test_frames_keep_the_environments_pace(monkeypatch):
    class Clock:
        now = 100.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    clock = Clock()
    monkeypatch.setattr(window_module, "time", clock)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    with Window("rlapp") as window:
        for work in (0, 0.125, 0.125, 3, 0):
            clock.sleep(work)
            window.add(np.zeros((4, 4, 3), np.uint8), fps=4)
            shown.append(clock.now - 100)
    assert shown == pytest.approx([0, 0.25, 0.5, 3.5, 3.75])


def test_the_picture_reaches_the_screen(display):
    colour = (250, 120, 10)
    deadline = time.monotonic() + 60
    with Window("rlapp") as window:
        while ImageGrab.grab(xdisplay=display).getpixel((320, 240))[:3] != colour:
            assert time.monotonic() < deadline
            window.add(np.full((31, 45, 3), colour, np.uint8), fps=20)
    assert not window_processes()


def test_escape_ends_watching(display):
    policy = FakePolicy(lambda: Escaping(1000))
    assert list(watch(policy, policy.builder, Episodes(3, 0), None)) == []
    assert not window_processes()


def test_escape_leaves_an_evaluation_complete(display):
    report = evaluate(FakePolicy(lambda: Escaping(1000)), 1, render=True)
    assert report.returns == [1000]
