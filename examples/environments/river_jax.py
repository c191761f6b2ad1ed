"""The river in JAX, as Gymnasium's `FuncEnv`. It needs the `jax` extra.

rlapp train river_jax.py --steps 20k
"""

from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
from gymnasium import spaces
from gymnasium.experimental.functional import FuncEnv


class River(FuncEnv):
    """Each method is for one environment. rlapp makes the batch."""

    observation_space = spaces.Discrete(8)
    action_space = spaces.Discrete(2)

    def __init__(self, current: float = 0.2) -> None:
        super().__init__()
        self.current = current

    def initial(self, rng: Any, params: Any = None) -> jax.Array:
        return jnp.int32(0)

    def transition(self, state: Any, action: Any, rng: Any, params: Any = None) -> jax.Array:
        pushed = jax.random.uniform(rng) < self.current
        return jnp.maximum(0, state + jnp.where((action == 1) & ~pushed, 1, -1))

    def observation(self, state: Any, rng: Any, params: Any = None) -> jax.Array:
        return state

    def reward(self, state: Any, action: Any, next_state: Any, rng: Any, params: Any = None) -> Any:
        return jnp.where(next_state == 7, 1.0, -0.1)

    def terminal(self, state: Any, rng: Any, params: Any = None) -> jax.Array:
        return state == 7


gym.register("JaxRiver-v0", entry_point=f"{__name__}:River", max_episode_steps=30)
