"""Catch: move a paddle under a falling ball, seeing only the pixels."""

from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.envs.games.rendered import RenderedEnv, coordinates, mosaic, paint
from rlapp.errors import EnvError

_ROWS = 10
_COLUMNS = 5
_BALL, _PADDLE = 1, 2  # A cell that holds both is their sum.


class CatchEnv(RenderedEnv):
    """Actions are 0 left, 1 stay, 2 right. The last step pays 1 for a catch and -1 for a miss."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(0, 255, (_ROWS, _COLUMNS, 1), np.uint8)
        self.action_space = spaces.Discrete(3)
        self.ball_row = self.ball_column = self.paddle_column = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.ball_row = 0
        self.ball_column = int(self.np_random.integers(_COLUMNS))
        self.paddle_column = _COLUMNS // 2
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.ball_row == _ROWS - 1:
            raise EnvError("The ball has landed. Call reset() to drop another.")
        if action not in (0, 1, 2):
            raise EnvError(f"{action} is not a legal move. Choose 0 (left), 1 (stay) or 2 (right).")
        self.paddle_column = min(max(self.paddle_column + int(action) - 1, 0), _COLUMNS - 1)
        self.ball_row += 1
        if self.ball_row < _ROWS - 1:
            return self._observation(), 0.0, False, False, {}
        caught = self.ball_column == self.paddle_column
        return self._observation(), 1.0 if caught else -1.0, True, False, {"is_success": caught}

    def _grid(self) -> np.ndarray:
        grid = np.zeros((_ROWS, _COLUMNS), np.int8)
        grid[self.ball_row, self.ball_column] += _BALL
        grid[-1, self.paddle_column] += _PADDLE
        return grid

    def _observation(self) -> np.ndarray:
        return np.where(self._grid()[..., None], 255, 0).astype(np.uint8)

    def _text(self) -> str:
        lines = [" " + " ".join(".o=@"[cell] for cell in row) + "\n" for row in self._grid()]
        return "".join(lines) + "0 left, 1 stay, 2 right\n"

    def _picture(self) -> np.ndarray:
        return mosaic(_tiles(), self._grid())


@cache
def _tiles() -> list[np.ndarray]:
    y, x = coordinates(48)
    empty = np.full((*y.shape, 3), (24, 28, 40), np.uint8)
    paddle = paint(empty, y - 0.5, (90, 190, 250))
    ball, yellow = 0.6 - np.hypot(y + 0.1, x), (250, 200, 50)
    return [empty, paint(empty, ball, yellow), paddle, paint(paddle, ball, yellow)]
