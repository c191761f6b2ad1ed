"""A small task that has every kind of thing which an agent says that it takes."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlapp.configs.agent_settings import AgentSettings

_LENGTH = 7  # Prime, so that episodes cross the ends of rollouts.
_CHOICES = 3
_LOW, _HIGH = 10.0, 50.0


class Signposts(gymnasium.Env):
    """Each step shows one of two signs, and pays up to 1 for the action that it points to.

    Observations are nested, actions have offsets and lopsided bounds, and half of the episodes end
    at a time limit. It raises on an action that is illegal.
    """

    def __init__(self, settings: type[AgentSettings]) -> None:
        self.metadata = {"players": min(settings.players)}
        self.observation_space = spaces.Dict(sign=spaces.Discrete(2), wind=spaces.Box(4, 6, (2,)))
        choice, amounts = spaces.Discrete(_CHOICES, start=1), spaces.Box(_LOW, _HIGH, (2,))
        kinds: dict[str, spaces.Space] = {
            "any": spaces.Tuple([choice, amounts]),
            "continuous": amounts,
            "discrete": spaces.MultiDiscrete([_CHOICES] * 2, start=[1, 1]),
            "one_choice": choice,
        }
        self.action_space = kinds[settings.actions]
        self._choosers = {"continuous": 0, "discrete": 2}.get(settings.actions, 1)
        self._masked = settings.masks and self._choosers > 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._next_sign()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if not self.action_space.contains(action):
            raise ValueError(f"The action {action} is outside {self.action_space}.")
        elements = np.hstack(action if isinstance(action, tuple) else [action])
        choices, amounts = elements[: self._choosers] - 1, elements[self._choosers :]
        if self._masked and not self._legal[choices.astype(int)].all():
            raise ValueError(f"The action {action} is one that the mask rules out.")
        aim = _LOW + (_HIGH - _LOW) * (0.25 + 0.5 * self._sign)
        scores = [*(choices == self._sign), *(1 / (1 + np.square((amounts - aim) / 8)))]
        self._steps += 1
        ended, is_terminal = self._steps == _LENGTH, bool(self._sign)
        observation, info = self._next_sign()
        return observation, np.mean(scores), ended and is_terminal, ended and not is_terminal, info

    def _next_sign(self) -> tuple[Any, dict]:
        self._sign = int(self.np_random.integers(2))
        self._legal = np.ones(_CHOICES, bool)
        self._legal[self.np_random.choice([1 - self._sign, 2])] = False
        wind = self.np_random.uniform(4, 6, 2).astype(np.float32)
        info = {"action_mask": np.tile(self._legal, self._choosers)} if self._masked else {}
        return {"sign": self._sign, "wind": wind}, info
