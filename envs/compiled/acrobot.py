"""Acrobot-v1. A state is the two joints' angles, then their angular velocities."""

import math
from dataclasses import dataclass

import tensorflow as tf

from rlapp.envs.compiled.angles import wrap_angle
from rlapp.envs.compiled.environment import CompiledEnv, Step

_GRAVITY = 9.8
_SECONDS_PER_STEP = 0.2
_SPIN_LIMITS = (4 * math.pi, 9 * math.pi)


@dataclass(frozen=True)
class Acrobot(CompiledEnv):
    entry_point = "gymnasium.envs.classic_control.acrobot:AcrobotEnv"

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform([count, 4], key, -0.1, 0.1)

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> Step:
        torque = tf.cast(action, tf.float32) - 1
        # One step of fourth-order Runge-Kutta.
        k1 = _rates(state, torque)
        k2 = _rates(state + _SECONDS_PER_STEP / 2 * k1, torque)
        k3 = _rates(state + _SECONDS_PER_STEP / 2 * k2, torque)
        k4 = _rates(state + _SECONDS_PER_STEP * k3, torque)
        state += _SECONDS_PER_STEP / 6 * (k1 + 2 * (k2 + k3) + k4)

        limits = tf.constant(_SPIN_LIMITS)
        spins = tf.maximum(tf.minimum(state[:, 2:], limits), -limits)
        state = tf.concat([wrap_angle(state[:, :2]), spins], axis=1)
        high_enough = tf.cos(state[:, 0]) + tf.cos(state[:, 0] + state[:, 1]) < -1
        return Step(state, tf.where(high_enough, 0.0, -1.0), high_enough)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, *spins = tf.unstack(state, axis=1)
        angles = [tf.cos(shoulder), tf.sin(shoulder), tf.cos(elbow), tf.sin(elbow)]
        return tf.stack([*angles, *spins], axis=1)


def _rates(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
    """The time derivative of `state`, `[B, 4]`.

    Solves M a = f for two links of unit mass, length and moment of inertia, each with its centre
    of mass halfway along.
    """
    shoulder, elbow, shoulder_spin, elbow_spin = tf.unstack(state, axis=1)
    sin, cos = tf.sin(elbow), tf.cos(elbow)
    m11, m12, m22 = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
    outer_weight = 0.5 * _GRAVITY * tf.sin(shoulder + elbow)
    coriolis = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    f1 = coriolis - 1.5 * _GRAVITY * tf.sin(shoulder) - outer_weight
    f2 = torque - 0.5 * sin * shoulder_spin * shoulder_spin - outer_weight
    determinant = m11 * m22 - m12 * m12
    accelerations = [(m22 * f1 - m12 * f2) / determinant, (m11 * f2 - m12 * f1) / determinant]
    return tf.stack([shoulder_spin, elbow_spin, *accelerations], axis=1)
