"""MountainCarContinuous-v0: the same hill, with a throttle that costs fuel and a nearer flag."""

from dataclasses import dataclass

import tensorflow as tf

from rlapp.envs.compiled.environment import Step
from rlapp.envs.compiled.mountain_car import MountainCar


@dataclass(frozen=True)
class MountainCarContinuous(MountainCar):
    entry_point = "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv"

    def step(self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor) -> Step:
        throttle = action[:, 0]
        state, arrived = self.drive(state, 0.0015 * tf.clip_by_value(throttle, -1, 1), goal=0.45)
        return Step(state, tf.where(arrived, 100.0, 0.0) - 0.1 * throttle * throttle, arrived)
