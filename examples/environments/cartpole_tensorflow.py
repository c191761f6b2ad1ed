"""CartPole as TensorFlow ops. It needs no Python version.

rlapp train cartpole_tensorflow.py
rlapp check-env CartPole-v1 --set compiled_env=cartpole_tensorflow.py
"""

import math

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlapp

MOST_POSITION, MOST_ANGLE = 2.4, math.radians(12)


class CartPole(rlapp.CompiledEnv):
    """A state is `[B, 4]`: position, velocity, angle and spin. The agent sees all of it."""

    high = np.array([2 * MOST_POSITION, np.inf, 2 * MOST_ANGLE, np.inf], np.float32)
    observation_space = spaces.Box(-high, high)
    action_space = spaces.Discrete(2)
    max_episode_steps = 500

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform([count, 4], key, -0.05, 0.05)

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> rlapp.Step:
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        push = (tf.where(action == 1, 10.0, -10.0) + 0.05 * spin * spin * sin) / 1.1
        spin_rate = (9.8 * sin - cos * push) / (2 / 3 - cos * cos / 22)
        acceleration = push - spin_rate * cos / 22
        state += 0.02 * tf.stack([velocity, acceleration, spin, spin_rate], axis=1)
        fell = (tf.abs(state[:, 0]) > MOST_POSITION) | (tf.abs(state[:, 2]) > MOST_ANGLE)
        return rlapp.Step(state, reward=1.0, terminated=fell)

    def render(self, state: np.ndarray) -> np.ndarray:
        picture = np.full((160, 480, 3), 255, np.uint8)
        along = np.arange(100)
        rows = 140 - along * math.cos(state[2])
        columns = 240 + 90 * state[0] + along * math.sin(state[2])
        picture[rows.astype(int), columns.astype(int).clip(0, 479)] = 0
        return picture
