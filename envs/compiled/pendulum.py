"""Pendulum-v1. A state is (angle from upright in [-pi, pi], angular velocity)."""

import math
from dataclasses import dataclass

import tensorflow as tf

from rlapp.envs.compiled.angles import wrap_angle
from rlapp.envs.compiled.environment import CompiledEnv, Step

_TOP_SPIN = 8.0
_TOP_TORQUE = 2.0
_SECONDS_PER_STEP = 0.05


@dataclass(frozen=True)
class Pendulum(CompiledEnv):
    entry_point = "gymnasium.envs.classic_control.pendulum:PendulumEnv"

    g: float = 10.0

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform([count, 2], key, -1.0, 1.0) * [math.pi, 1.0]

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> Step:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -_TOP_TORQUE, _TOP_TORQUE)
        cost = angle * angle + 0.1 * spin * spin + 0.001 * torque * torque
        # A uniform rod of unit mass and length, held at one end.
        spin += _SECONDS_PER_STEP * (1.5 * self.g * tf.sin(angle) + 3 * torque)
        spin = tf.clip_by_value(spin, -_TOP_SPIN, _TOP_SPIN)
        angle = wrap_angle(angle + _SECONDS_PER_STEP * spin)
        return Step(tf.stack([angle, spin], axis=1), -cost, tf.zeros_like(cost, tf.bool))

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)
