"""CartPole-v1. A state is (position, velocity, angle, angular velocity)."""

import math
from dataclasses import dataclass

import tensorflow as tf

from rlapp.envs.compiled.environment import CompiledEnv, Step

_GRAVITY = 9.8
_POLE_MASS = 0.1
_TOTAL_MASS = 1.1
_HALF_LENGTH = 0.5
_FORCE = 10.0
_SECONDS_PER_STEP = 0.02
_POSITION_LIMIT = 2.4
_ANGLE_LIMIT = math.radians(12)


@dataclass(frozen=True)
class CartPole(CompiledEnv):
    entry_point = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"

    sutton_barto_reward: bool = False

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform([count, 4], key, -0.05, 0.05)

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> Step:
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        force = tf.cast(action, tf.float32) * (2 * _FORCE) - _FORCE
        sin, cos = tf.sin(angle), tf.cos(angle)
        lever = _POLE_MASS * _HALF_LENGTH / _TOTAL_MASS
        push = force / _TOTAL_MASS + lever * spin * spin * sin
        spin_rate = (_GRAVITY * sin - cos * push) / (_HALF_LENGTH * 4 / 3 - lever * cos * cos)
        acceleration = push - lever * spin_rate * cos
        state += _SECONDS_PER_STEP * tf.stack([velocity, acceleration, spin, spin_rate], axis=1)

        fell = (tf.abs(state[:, 0]) > _POSITION_LIMIT) | (tf.abs(state[:, 2]) > _ANGLE_LIMIT)
        reward = tf.where(fell, -1.0, 0.0) if self.sutton_barto_reward else tf.ones_like(angle)
        return Step(state, reward, fell)
