"""The arrays into which every kind of instance writes its observations and outcomes."""

import struct
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.global_randomness import OwnRandomness
from rlapp.errors import EnvError
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.observations import ObservationRows

LIFE_LOST = "life_lost"  # In `info`: the agent learns as if the episode had terminated here.
OUTCOME = np.dtype(
    [
        ("reward", "f8"),
        ("success", "f4"),  # 1 or 0 where the environment says, else NaN
        ("terminated", "?"),
        ("truncated", "?"),
        ("moves_again", "?"),  # In a game: the one who moved has the turn still.
        ("life_lost", "?"),
        ("idle", "?"),  # The row is between episodes, and took no step.
    ],
    align=True,
)
pack_outcome = struct.Struct("df?????").pack_into  # The same record, written sooner than by NumPy.


class Rows(ObservationRows):
    """The latest observation and the latest step's outcome of each row."""

    def __init__(self, description: EnvDescription, count: int) -> None:
        super().__init__(description, count)
        self.outcomes = np.zeros(count, OUTCOME)
        self.outcome_bytes = self.outcomes.view(np.uint8).data


class Adapter(Protocol):
    """One instance, of any kind. It fills the rows from `row` on, and raises only `EnvError`."""

    name: str
    totals: InfoTotals  # Of the numbers in `info`. Its owner may replace or share it.
    randomness: OwnRandomness

    @property
    def envs(self) -> list[Any]:
        """The Gymnasium environments behind it, for a callback's calls."""

    def reset_into(self, rows: Rows, row: int, seed: int) -> None:
        """Starts all its rows afresh."""

    def step_into(self, rows: Rows, row: int, action: Any) -> bool:
        """Writes what the action led to. Returns whether `autoreset_into` has to follow."""

    def autoreset_into(self, rows: Rows, row: int, seed: int) -> None:
        """Starts the next episode where one has ended."""

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any: ...

    def fault(self, cause: str) -> EnvError: ...

    def close(self, warn: bool = True) -> bool: ...
