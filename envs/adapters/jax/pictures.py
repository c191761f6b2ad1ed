"""Pictures of observations that are planes of flags, as those of MinAtar and of boards."""

import matplotlib
import numpy as np

_MOST_PLANES = 32
_SIDE = 320  # Pixels, about.


def has_planes(shape: tuple[int, ...] | None) -> bool:
    return shape is not None and len(shape) == 3 and shape[2] <= _MOST_PLANES


def draw_planes(planes: np.ndarray) -> np.ndarray:
    """`[rows, columns, planes]` as a colour for each plane, the last on top."""
    rows, columns, count = planes.shape
    colours = matplotlib.colormaps["tab10" if count <= 10 else "turbo"]
    palette = colours(np.arange(count) if count <= 10 else np.linspace(0, 1, count), bytes=True)
    top = np.max((planes > 0) * np.arange(1, count + 1), axis=2)
    cell = max(1, _SIDE // max(rows, columns))
    picture = np.vstack([np.zeros((1, 3), np.uint8), palette[:, :3]])[top]
    return picture.repeat(cell, axis=0).repeat(cell, axis=1)
