"""Connect Four. An action is a column, counted from the left."""

from dataclasses import dataclass

import tensorflow as tf

from rlapp.core.symmetries import Symmetry
from rlapp.envs.compiled.board_game import BoardGame
from rlapp.envs.compiled.symmetries import mirrored_columns


@dataclass(frozen=True)
class Connect4(BoardGame):
    entry_point = "rlapp.envs.games.connect4:Connect4Env"
    rows = 6
    columns = 7
    stones_to_win = 4

    def new_stone(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        filled = tf.abs(state)
        supported = tf.pad(filled[:, self.columns :], [[0, 0], [0, self.columns]], "CONSTANT", 1.0)
        in_column = tf.tile(tf.one_hot(action, self.columns), [1, self.rows])
        return in_column * supported * (1 - filled)

    def action_mask(self, state: tf.Tensor) -> tf.Tensor:
        return tf.equal(state[:, : self.columns], 0)

    def symmetries(self) -> list[Symmetry]:
        return mirrored_columns((self.rows, self.columns, 2), self.columns)
