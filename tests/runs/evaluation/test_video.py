import os
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rlapp.errors import EnvError, RlappError, UsageError
from rlapp.runs.evaluation.evaluate import evaluate
from rlapp.runs.evaluation.frames import render_frame
from rlapp.runs.evaluation.video import Video
from tests.runs.evaluation.fakes import Corridor, FakePolicy
from tests.runs.storage.samples import files_limited_to, names


def corridor(length, fps=None, picture=None):
    def make():
        env = Corridor(length)
        env.metadata = {**env.metadata, "render_fps": fps}
        if picture:
            env.render = lambda: picture(env)
        return env

    return FakePolicy(make)


def read_mp4(path):
    meta, *frames = imageio_ffmpeg.read_frames(str(path))
    width, height = meta["size"]
    return meta, np.frombuffer(b"".join(frames), np.uint8).reshape(-1, height, width, 3)


@pytest.mark.parametrize(("fps", "expected"), [(None, 30), (12.5, 12.5)])
def test_an_mp4_holds_every_state_in_order(tmp_path, fps, expected):
    evaluate(corridor(4, fps), 2, video=tmp_path / "a: b.MP4")
    meta, frames = read_mp4(tmp_path / "a: b.MP4")
    assert (meta["fps"], meta["size"]) == (expected, (46, 32))
    assert meta["pix_fmt"].startswith("yuv420p")
    assert frames[:, 10, 10, 0] == pytest.approx([80, 60, 40, 20, 0] * 2, abs=4)
    assert names(tmp_path) == ["a: b.MP4"]


@pytest.mark.parametrize("fps", [2, 30, 125])
def test_a_gif_lasts_as_long_as_the_episode(tmp_path, fps):
    def picture(env):
        return np.full((31, 45, 3), (2 * env.left, 0, 255), np.uint8)

    evaluate(corridor(fps - 1, fps, picture), 1, video=tmp_path / "v.gif")
    with Image.open(tmp_path / "v.gif") as gif:
        assert gif.size == (45, 31)
        assert gif.convert("RGB").getpixel((0, 0)) == pytest.approx((2 * fps - 2, 0, 255), abs=3)
        delays = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert sum(delays) == pytest.approx(1000, abs=20)
    assert min(delays) >= 20


@pytest.mark.parametrize(
    ("name", "message"),
    [("v.avi", r"\.mp4 or \.gif"), ("nowhere/v.mp4", "Create the folder"), ("d.gif", "a folder")],
)
def test_a_bad_path_is_refused_before_the_policy_is_loaded(tmp_path, name, message):
    (tmp_path / "d.gif").mkdir()
    with pytest.raises(UsageError, match=message):
        evaluate("no such run", video=tmp_path / name)


@pytest.mark.parametrize(
    ("picture", "error", "message"),
    [
        (lambda env: None, UsageError, "gave NoneType"),
        (lambda env: np.zeros((8 + env.left, 8, 3)), EnvError, "changed from shape"),
        (lambda env: np.full((8, 8, 3), 1 / env.left), EnvError, "ZeroDivisionError"),
    ],
)
def test_a_failure_keeps_the_earlier_video(tmp_path, picture, error, message):
    (tmp_path / "v.mp4").write_text("earlier")
    with pytest.raises(error, match=message):
        evaluate(corridor(3, picture=picture), 1, video=tmp_path / "v.mp4")
    assert names(tmp_path) == ["v.mp4"]
    assert (tmp_path / "v.mp4").read_text() == "earlier"


def test_a_full_disk_is_reported(tmp_path):
    with files_limited_to(300), pytest.raises(RlappError, match="free space"):
        evaluate(corridor(50), 1, video=tmp_path / "v.mp4")
    assert names(tmp_path) == []


def test_ctrl_c_keeps_what_was_filmed(tmp_path):
    with pytest.raises(KeyboardInterrupt), Video(tmp_path / "v.mp4") as video:
        for _ in range(3):
            video.add(np.zeros((8, 8, 3), np.uint8), 10)
        raise KeyboardInterrupt
    assert len(read_mp4(tmp_path / "v.mp4")[1]) == 3


@pytest.mark.parametrize(
    "picture",
    [np.full((2, 5), 51), np.full((2, 5, 3), 0.2), np.full((2, 5, 4), 51, np.uint8)],
    ids=["grey", "float", "rgba"],
)
def test_pictures_become_rgb(picture):
    env = Corridor()
    env.render = lambda: picture
    expected = np.full((2, 5, 3), 51, np.uint8)
    np.testing.assert_array_equal(render_frame(env, "env"), expected, strict=True)


def test_mujoco_is_filmed_with_no_display(tmp_path):
    pytest.importorskip("mujoco")
    script = (
        "import gymnasium; from rlapp.runs.evaluation.frames import render_frame\n"
        "env = gymnasium.make('InvertedPendulum-v5', render_mode='rgb_array'); env.reset()\n"
        "print(render_frame(env, 'env').std()); env.close()"
    )
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    if "apt install" in result.stderr:
        pytest.skip("neither EGL nor OSMesa is installed")
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) > 1
