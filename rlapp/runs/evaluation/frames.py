"""Gets pictures out of an environment, with or without a display."""

import contextlib
import importlib.util
import math
import os
import subprocess
import sys
from functools import cache

import gymnasium
import numpy as np

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.make.not_made import HOW_TO_RENDER
from rlapp.errors import EnvError, RlappError, UsageError
from rlapp.system.user_imports import module_of

DEFAULT_FPS = 30.0
_GL_PROBE = "import mujoco; c = mujoco.GLContext(8, 8); c.make_current(); c.free()"


def has_display() -> bool:
    if sys.platform in ("win32", "darwin"):
        return True
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))


def frame_rate(env: gymnasium.Env) -> float:
    fps = env.metadata.get("render_fps")
    if isinstance(fps, int | float | np.number) and 0 < fps < math.inf:
        return float(fps)
    return DEFAULT_FPS


def prepare_to_render(builder: EnvBuilder) -> None:
    """Call it before the environment is imported: dm_control chooses how to draw right then."""
    may_use_mujoco = module_of(builder.env) or builder.factory
    if may_use_mujoco and importlib.util.find_spec("mujoco"):
        with contextlib.suppress(UsageError):  # It may not use MuJoCo after all.
            _choose_headless_gl()


def picture_of(adapter: EnvAdapter) -> tuple[np.ndarray, float]:
    """The current frame, and the frames a second."""
    return render_frame(adapter.env, adapter.name), frame_rate(adapter.env)


def render_frame(env: gymnasium.Env, name: str) -> np.ndarray:
    """The current picture: uint8 `[height, width, 3]`."""
    # Gymnasium's pygame environments would greet on stdout and open the sound card.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")
    if hasattr(env.unwrapped, "mujoco_renderer"):
        _choose_headless_gl()
    try:
        picture = env.render()
    except NotImplementedError:
        picture = None
    except RlappError:
        raise
    except Exception as error:
        raise EnvError(f"{name} failed to render: {type(error).__name__}: {error}") from error
    modes = env.metadata.get("render_modes", ())
    if picture is None and "rgb_array" not in modes:
        raise UsageError(f"{name} has no `rgb_array` mode. To film or watch it, {HOW_TO_RENDER}")
    return _as_rgb(picture, name)


def _as_rgb(picture: object, name: str) -> np.ndarray:
    frame = np.asarray(picture)
    if frame.ndim == 2:
        frame = frame[..., None]
    is_picture = frame.ndim == 3 and frame.shape[2] in (1, 3, 4) and frame.dtype.kind in "buif"
    if not is_picture or not frame.size:
        found = f"an array of shape {frame.shape}" if frame.ndim else type(picture).__name__
        raise UsageError(
            f"{name} cannot be shown or filmed: its render() gave {found}. With "
            'render_mode="rgb_array", make it return a uint8 array [height, width, 3].'
        )
    if frame.dtype != np.uint8:
        scale = 255 if frame.dtype.kind in "bf" and frame.max() <= 1 else 1
        frame = np.nan_to_num(frame.astype(np.float32) * scale).round().clip(0, 255)
    frame = np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3))
    return np.ascontiguousarray(frame, np.uint8)


def _choose_headless_gl() -> None:
    if not has_display() and not os.environ.get("MUJOCO_GL"):
        os.environ["MUJOCO_GL"] = _headless_gl()


@cache
def _headless_gl() -> str:
    """Tried in another process, because a missing GL driver can crash the one that asks."""
    for backend in ("egl", "osmesa"):
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _GL_PROBE],
            env={**os.environ, "MUJOCO_GL": backend},
            capture_output=True,
            check=False,
        )
        if probe.returncode == 0:
            return backend
    raise UsageError(
        "With no display, MuJoCo needs EGL or OSMesa to draw, and neither works here. "
        "On Debian or Ubuntu, `apt install libegl1 libgl1-mesa-dri` or `apt install libosmesa6`."
    )
