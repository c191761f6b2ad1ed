"""The river as TensorFlow ops. It trains on its own, or as a copy of the Python one.

rlapp train river_tensorflow.py --steps 20k
rlapp check-env river_python.py --set compiled_env=river_tensorflow.py
"""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlapp


class River(rlapp.CompiledEnv):
    observation_space = spaces.Discrete(8)
    action_space = spaces.Discrete(2)
    max_episode_steps = 30

    def __init__(self, current: float = 0.2) -> None:
        self.current = current

    def reset(self, key: tf.Tensor, count: int) -> dict[str, tf.Tensor]:
        return {"place": tf.zeros([count], tf.int32)}

    def step(self, state: dict[str, tf.Tensor], action: tf.Tensor, key: tf.Tensor) -> rlapp.Step:
        pushed = tf.random.stateless_uniform(action.shape, key) < self.current
        place = tf.maximum(0, state["place"] + tf.where((action == 1) & ~pushed, 1, -1))
        across = place == 7
        reward = tf.where(across, 1.0, -0.1)
        return rlapp.Step({"place": place}, reward, terminated=across, info={"pushed": pushed})

    def observe(self, state: dict[str, tf.Tensor]) -> tf.Tensor:
        return state["place"]

    def render(self, state: dict[str, np.ndarray]) -> np.ndarray:
        cells = np.full((1, 8, 3), (40, 90, 200), np.uint8)
        cells[0, state["place"]] = 255
        return cells.repeat(32, axis=0).repeat(32, axis=1)
