"""The task of `task.py` as TensorFlow ops, for an agent that plans with the rules."""

import tensorflow as tf
from gymnasium import spaces

from rlapp.configs.agent_settings import AgentSettings
from rlapp.core.records import Nest
from rlapp.envs.compiled.environment import CompiledEnv, Step
from rlapp.errors import UsageError


class CompiledSignposts(CompiledEnv):
    """Each step shows one of two signs, and pays 1 for the choice that it points to."""

    observation_space = spaces.Dict(sign=spaces.Discrete(2), wind=spaces.Box(4, 6, (2,)))
    action_space = spaces.Discrete(3, start=1)
    max_episode_steps = 7

    def __init__(self, settings: type[AgentSettings]) -> None:
        if settings.actions == "continuous":
            raise UsageError("An agent that plans with the rules is checked on discrete actions.")
        self.metadata = {"players": min(settings.players)}

    def reset(self, key: tf.Tensor, count: int) -> Nest:
        drawn = tf.random.stateless_uniform([count, 3], key)
        return {"sign": tf.cast(drawn[:, 0] < 0.5, tf.int64), "wind": 4 + 2 * drawn[:, 1:]}

    def step(self, state: Nest, action: tf.Tensor, key: tf.Tensor) -> Step:
        is_right = action - 1 == state["sign"]
        return Step(
            self.reset(key, action.shape[0]), is_right, terminated=state["wind"][:, 0] > 5.5
        )
