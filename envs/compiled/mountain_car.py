"""MountainCar-v0. A state is (position, velocity)."""

from dataclasses import dataclass

import tensorflow as tf

from rlapp.envs.compiled.environment import CompiledEnv, Step

_LEFT_WALL = -1.2
_RIGHT_WALL = 0.6
_TOP_SPEED = 0.07
_GRAVITY = 0.0025


@dataclass(frozen=True)
class MountainCar(CompiledEnv):
    entry_point = "gymnasium.envs.classic_control.mountain_car:MountainCarEnv"

    goal_velocity: float = 0.0

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform([count, 1], key, -0.6, -0.4) * [1.0, 0.0]

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> Step:
        state, arrived = self.drive(state, 0.001 * (tf.cast(action, tf.float32) - 1), goal=0.5)
        return Step(state, tf.fill(tf.shape(arrived), -1.0), arrived)

    def drive(self, state: tf.Tensor, push: tf.Tensor, goal: float) -> tuple[tf.Tensor, tf.Tensor]:
        """The next state, and whether the car has arrived."""
        position, velocity = tf.unstack(state, axis=1)
        velocity += push - _GRAVITY * tf.cos(3 * position)
        velocity = tf.clip_by_value(velocity, -_TOP_SPEED, _TOP_SPEED)
        position = tf.clip_by_value(position + velocity, _LEFT_WALL, _RIGHT_WALL)
        velocity = tf.where(position <= _LEFT_WALL, tf.maximum(velocity, 0.0), velocity)
        arrived = (position >= goal) & (velocity >= float(self.goal_velocity))
        return tf.stack([position, velocity], axis=1), arrived
