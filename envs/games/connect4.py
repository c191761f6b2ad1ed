"""Connect Four. An action is a column, 0 to 6, counted from the left."""

from functools import cache

import numpy as np

from rlapp.envs.games.board_game import EMPTY, SYMBOLS, BoardGameEnv
from rlapp.envs.games.rendered import coordinates, mosaic, paint


class Connect4Env(BoardGameEnv):
    rows = 6
    columns = 7
    stones_to_win = 4

    def _legal_moves(self) -> np.ndarray:
        return self.board[0] == EMPTY

    def _cell(self, action: int) -> tuple[int, int]:
        return self.rows - 1 - int(np.count_nonzero(self.board[:, action])), action

    def _text(self) -> str:
        lines = [[SYMBOLS[stone] for stone in row] for row in self.board]
        lines.append([str(action) for action in range(self.columns)])
        return "".join(" " + " ".join(line) + "\n" for line in lines)

    def _picture(self) -> np.ndarray:
        return mosaic(_tiles(), self.board)


@cache
def _tiles() -> list[np.ndarray]:
    disc = 0.8 - np.hypot(*coordinates(64))
    colours = [(246, 244, 238), (214, 64, 56), (250, 200, 50)]
    return [paint((30, 80, 170), disc, colour) for colour in colours]
