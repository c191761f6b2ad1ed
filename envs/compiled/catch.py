"""Catch. A state is (the ball's row, the ball's column, the paddle's column)."""

from dataclasses import dataclass

import tensorflow as tf

from rlapp.envs.compiled.environment import CompiledEnv, Step

_ROWS = 10
_COLUMNS = 5


@dataclass(frozen=True)
class Catch(CompiledEnv):
    entry_point = "rlapp.envs.games.catch:CatchEnv"

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        column = tf.random.stateless_uniform([count, 1], key, 0, _COLUMNS, tf.int64)
        return tf.cast(column, tf.float32) * [0.0, 1.0, 0.0] + [0.0, 0.0, _COLUMNS // 2]

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> Step:
        row, column, paddle = tf.unstack(state, axis=1)
        row += 1
        paddle = tf.clip_by_value(paddle + tf.cast(action, tf.float32) - 1, 0, _COLUMNS - 1)
        landed = row >= _ROWS - 1
        caught = tf.equal(paddle, column)
        reward = tf.where(landed, tf.where(caught, 1.0, -1.0), 0.0)
        return Step(tf.stack([row, column, paddle], axis=1), reward, landed, success=caught)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        row, column, paddle = tf.split(state, 3, axis=1)
        pixels = tf.range(_ROWS * _COLUMNS, dtype=tf.float32)
        ball, paddle = row * _COLUMNS + column, (_ROWS - 1) * _COLUMNS + paddle
        image = tf.where(tf.equal(pixels, ball) | tf.equal(pixels, paddle), 255.0, 0.0)
        return tf.reshape(tf.cast(image, tf.uint8), [-1, _ROWS, _COLUMNS, 1])
