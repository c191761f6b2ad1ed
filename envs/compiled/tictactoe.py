"""Tic-tac-toe. An action is a cell, counted row by row from the top left."""

from dataclasses import dataclass

import tensorflow as tf

from rlapp.core.symmetries import Symmetry
from rlapp.envs.compiled.board_game import BoardGame
from rlapp.envs.compiled.symmetries import turned_square


@dataclass(frozen=True)
class TicTacToe(BoardGame):
    entry_point = "rlapp.envs.games.tictactoe:TicTacToeEnv"
    rows = 3
    columns = 3
    stones_to_win = 3

    def new_stone(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(action, self.rows * self.columns)

    def action_mask(self, state: tf.Tensor) -> tf.Tensor:
        return tf.equal(state, 0)

    def symmetries(self) -> list[Symmetry]:
        return turned_square((self.rows, self.columns, 2), self.rows * self.columns)
