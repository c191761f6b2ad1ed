"""A set of things: a ferry picks one of the waiting passengers, or stays where it is.

rlapp train ferry_set.py --set network.picks=waiting --steps 30k
rlapp eval RUN --env-kwarg places=20

The policy learns with six places in the queue, and works with any number.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

TRIPS = 10


class Ferry(gym.Env):
    """A trip pays the passenger's fare, less the distance to her jetty. Then the queue is new."""

    def __init__(self, places: int = 6) -> None:
        self.places = places
        self.observation_space = spaces.Dict(
            ferry=spaces.Box(0, 1, (1,)),  # Where it is.
            waiting=spaces.Box(0, 1, (places, 2)),  # A row for each: her jetty, and her fare.
        )
        # Action i picks row i. Any actions beyond the rows are ordinary ones: here, to stay.
        self.action_space = spaces.Discrete(places + 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.ferry, self.trips = np.float32(0.5), 0
        return self.new_queue()

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        reward, self.trips = 0.0, self.trips + 1
        if action < self.places:
            jetty, fare = self.waiting[action]
            reward, self.ferry = float(fare - abs(jetty - self.ferry)), jetty
        observation, info = self.new_queue()
        return observation, reward, False, self.trips == TRIPS, info

    def new_queue(self) -> tuple[dict, dict]:
        """An empty place is a row of zeros, and the mask forbids it."""
        is_taken = self.np_random.random(self.places) < 0.7
        self.waiting = self.np_random.random((self.places, 2), np.float32) * is_taken[:, None]
        observation = {"ferry": np.array([self.ferry]), "waiting": self.waiting}
        return observation, {"action_mask": np.append(is_taken, True)}
