"""Text and pictures of games on a grid, drawn with NumPy alone."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from rlapp.errors import UsageError

Colour: TypeAlias = tuple[int, int, int]


class RenderedEnv(gymnasium.Env):
    """An environment with the render modes `ansi` and `rgb_array`."""

    def __init__(self, render_mode: str | None = None) -> None:
        modes = self.metadata["render_modes"]
        if render_mode is not None and render_mode not in modes:
            raise UsageError(f"This game has no render mode {render_mode!r}. Use one of {modes}.")
        self.render_mode = render_mode

    @abstractmethod
    def _text(self) -> str: ...

    @abstractmethod
    def _picture(self) -> np.ndarray: ...

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self._text() if self.render_mode == "ansi" else self._picture()


def coordinates(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The y and x of each pixel of a square tile, `[side, side]`, from -1 to 1."""
    axis = (2 * np.arange(side) + 1) / side - 1
    y, x = np.meshgrid(axis, axis, indexing="ij")
    return y, x


def paint(background: Colour | np.ndarray, depth: np.ndarray, colour: Colour) -> np.ndarray:
    """A tile with a shape on it. `depth` is each pixel's distance inside the shape's edge."""
    cover = np.clip(depth * len(depth) / 2 + 0.5, 0, 1)[..., None]  # A one-pixel soft edge.
    return np.rint(cover * colour + (1 - cover) * background).astype(np.uint8)


def mosaic(tiles: Sequence[np.ndarray], grid: np.ndarray) -> np.ndarray:
    """One picture, with `tiles[grid[row, column]]` in each cell."""
    return np.vstack([np.hstack([tiles[index] for index in row]) for row in grid])
