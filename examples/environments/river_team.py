"""Three boats on the river, as a PettingZoo `ParallelEnv`. Each leaves when it is across.

rlapp train river_team.py --steps 20k
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Regatta(ParallelEnv):
    metadata = {"name": "regatta", "render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, current: float = 0.2) -> None:
        self.current = current
        self.possible_agents = ["red", "green", "blue"]

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(8)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(2)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.rng, self.steps = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        self.places = {agent: start for start, agent in enumerate(self.agents)}
        return dict(self.places), {agent: {} for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        self.steps += 1
        for agent, action in actions.items():
            goes_on = action == 1 and self.rng.random() >= self.current
            self.places[agent] = max(0, self.places[agent] + (1 if goes_on else -1))
        seen = {agent: self.places[agent] for agent in actions}
        across = {agent: place == 7 for agent, place in seen.items()}
        rewards = {agent: 1.0 if across[agent] else -0.1 for agent in actions}
        late = dict.fromkeys(actions, self.steps == 30)
        self.agents = [agent for agent in actions if not (across[agent] or late[agent])]
        return seen, rewards, across, late, {agent: {} for agent in actions}

    def render(self) -> np.ndarray:
        cells = np.zeros((3, 8, 3), np.uint8)
        cells[range(3), list(self.places.values()), range(3)] = 255
        return cells.repeat(32, axis=0).repeat(32, axis=1)
