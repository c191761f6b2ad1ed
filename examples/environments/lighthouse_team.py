"""A team with two roles: a keeper who sees the safe channel, and two boats that see only her lamp.

rlapp train lighthouse_team.py --steps 30k

Nobody is told what a colour means. Random play brings half of the boats home, for a return of
2.5 each, and a team that has agreed on a code gets 5.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

CHANNELS, NIGHTS = 2, 5
DARK = CHANNELS  # What boats see before the lamp is lit.
COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 0)]


class Lighthouse(ParallelEnv):
    """A night has two steps. In the first the keeper signals, and in the second the boats steer."""

    metadata = {"name": "lighthouse", "render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, boats: int = 2) -> None:
        # Names that differ only by a number share a role, so the roles are `keeper` and `boat`.
        self.boats = [f"boat_{number}" for number in range(boats)]
        self.possible_agents = ["keeper", *self.boats]

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(CHANNELS if agent == "keeper" else CHANNELS + 1)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(CHANNELS)  # A colour, or a channel.

    def state(self) -> np.ndarray:
        """Optional. Only PPO's critic sees it, and only in training."""
        return np.hstack([np.eye(CHANNELS)[self.safe], np.eye(CHANNELS + 1)[self.lamp], self.steps])

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.rng, self.steps = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        self.safe, self.lamp = int(self.rng.integers(CHANNELS)), DARK
        return self.observations(), {agent: {} for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        self.steps += 1
        rewards = dict.fromkeys(actions, 0.0)
        if self.lamp == DARK:
            self.lamp = int(actions["keeper"])
        else:  # Each agent learns from its own reward.
            home = {boat: float(actions[boat] == self.safe) for boat in self.boats}
            rewards = home | {"keeper": sum(home.values()) / len(home)}
            self.safe, self.lamp = int(self.rng.integers(CHANNELS)), DARK
        is_over = self.steps == 2 * NIGHTS
        self.agents = [] if is_over else self.agents
        ended, cut = dict.fromkeys(actions, is_over), dict.fromkeys(actions, False)
        return self.observations(), rewards, ended, cut, {agent: {} for agent in actions}

    def observations(self) -> dict[str, int]:
        return {"keeper": self.safe} | dict.fromkeys(self.boats, self.lamp)

    def render(self) -> np.ndarray:
        """The lamp, above the safe channel."""
        cells = np.zeros((2, CHANNELS, 3), np.uint8)
        cells[0], cells[1, self.safe] = COLOURS[self.lamp], 255
        return cells.repeat(32, axis=0).repeat(32, axis=1)
