"""Tic-tac-toe. An action is a cell, 0 to 8, counted row by row from the top left."""

from functools import cache

import numpy as np

from rlapp.envs.games.board_game import EMPTY, SYMBOLS, BoardGameEnv
from rlapp.envs.games.rendered import coordinates, mosaic, paint


class TicTacToeEnv(BoardGameEnv):
    rows = 3
    columns = 3
    stones_to_win = 3

    def _legal_moves(self) -> np.ndarray:
        return self.board.reshape(-1) == EMPTY

    def _cell(self, action: int) -> tuple[int, int]:
        return divmod(action, self.columns)

    def _text(self) -> str:
        cells = [
            str(action) if stone == EMPTY else SYMBOLS[stone]
            for action, stone in enumerate(self.board.reshape(-1))
        ]
        lines = [" " + " | ".join(row) + "\n" for row in np.reshape(cells, self.board.shape)]
        return "---+---+---\n".join(lines)

    def _picture(self) -> np.ndarray:
        return mosaic(_tiles(), self.board)


@cache
def _tiles() -> list[np.ndarray]:
    y, x = coordinates(128)
    radius = np.hypot(y, x)
    empty = paint((60, 66, 80), 0.96 - np.maximum(abs(y), abs(x)), (246, 244, 238))
    cross = np.minimum(0.09 - abs(abs(y) - abs(x)) / np.sqrt(2), 0.78 - radius)
    ring = 0.09 - abs(radius - 0.54)
    return [empty, paint(empty, cross, (214, 64, 56)), paint(empty, ring, (38, 104, 200))]
