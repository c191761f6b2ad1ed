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
        ("idle", "?"),  # No transition of the row is complete, so the fields above are blank.
        ("waits", "?"),  # Its action did not count. In a game, an earlier one may be complete.
    ],
    align=True,
)
pack_outcome = struct.Struct("df?????").pack_into  # Writes such a record sooner than NumPy.


class Rows(ObservationRows):
    """The latest observation and the latest step's outcome of each row."""

    def __init__(self, description: EnvDescription, count: int) -> None:
        super().__init__(description, count)
        self.outcomes = np.zeros(count, OUTCOME)
        self.outcome_bytes = self.outcomes.view(np.uint8).data
        self.state = np.zeros((count, description.state_size), np.float32)
        self.info_keys = description.info_keys
        self.numbers = np.full((count, len(self.info_keys)), np.nan, np.float32)  # By those keys.
        # All that a rollout keeps of each step, beside its outcome.
        self.recorded = [*self.arrays, *(x for x in (self.state, self.numbers) if x.shape[1])]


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
