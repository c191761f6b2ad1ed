"""What games of stones in a row share.

A state is the board, row by row from the top: 1 for the player to move, -1 for the other, else 0.
"""

import itertools
from abc import abstractmethod
from typing import ClassVar

import numpy as np
import tensorflow as tf

from rlapp.envs.compiled.environment import CompiledEnv, Step


class BoardGame(CompiledEnv):
    rows: ClassVar[int]
    columns: ClassVar[int]
    stones_to_win: ClassVar[int]

    @abstractmethod
    def new_stone(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The cell that a legal action fills, one-hot `[B, cells]`."""

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return tf.zeros([count, self.rows * self.columns])

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> Step:
        board = state + self.new_stone(state, action)
        won = tf.reduce_max(tf.matmul(board, self._lines()), axis=1) >= self.stones_to_win
        full = tf.reduce_all(tf.not_equal(board, 0), axis=1)
        return Step(-board, tf.cast(won, tf.float32), won | full)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        board = tf.reshape(state, [-1, self.rows, self.columns, 1])
        return tf.cast(tf.equal(board, [1.0, -1.0]), tf.uint8)

    def state_from(self, observation: tf.Tensor) -> tf.Tensor:
        planes = tf.cast(tf.reshape(observation, [-1, self.rows * self.columns, 2]), tf.float32)
        return planes[..., 0] - planes[..., 1]

    def _lines(self) -> np.ndarray:
        """`[cells, lines]`: 1 where a cell belongs to a winning line."""
        reach = np.arange(self.stones_to_win)
        directions = [(0, 1), (1, 0), (1, 1), (1, -1)]
        lines = []
        for row, column, (down, right) in itertools.product(
            range(self.rows), range(self.columns), directions
        ):
            rows, columns = row + down * reach, column + right * reach
            if rows[-1] < self.rows and 0 <= columns[-1] < self.columns:
                line = np.zeros((self.rows, self.columns), np.float32)
                line[rows, columns] = 1
                lines.append(line.reshape(-1))
        return np.stack(lines, axis=1)
