"""What games of stones in a row share: turns, wins, and what each player sees."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from rlapp.envs.games.rendered import RenderedEnv
from rlapp.errors import EnvError

EMPTY, X, O = 0, 1, 2  # noqa: E741
SYMBOLS = ".XO"


class BoardGameEnv(RenderedEnv, ABC):
    """X moves first. A win pays 1 to the player who made it; every other move pays 0."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 2, "players": 2}  # noqa: RUF012
    rows: ClassVar[int]
    columns: ClassVar[int]
    stones_to_win: ClassVar[int]
    board: np.ndarray  # [rows, columns] of EMPTY, X and O
    _player: int  # Whose turn it is.
    _over: bool

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self._clear()
        self.observation_space = spaces.Box(0, 1, (self.rows, self.columns, 2), np.uint8)
        self.action_space = spaces.Discrete(len(self._legal_moves()))

    @abstractmethod
    def _legal_moves(self) -> np.ndarray:
        """Bool, one entry an action."""

    @abstractmethod
    def _cell(self, action: int) -> tuple[int, int]:
        """The row and column that a legal action fills."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._clear()
        return self._observation(), self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise EnvError("The game is over. Call reset() to start another.")
        legal = np.flatnonzero(self._legal_moves()).tolist()
        if action not in legal:
            raise EnvError(f"{action} is not a legal move. Choose one of {legal}.")
        row, column = self._cell(int(action))
        self.board[row, column] = self._player
        won = self._completes_line(row, column)
        self._over = won or bool(self.board.all())
        self._player = X + O - self._player
        return self._observation(), float(won), self._over, False, self._info()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Searching opponents copy the game at every node, and only the board is ever written."""
        clone = copy.copy(self)
        clone.board = self.board.copy()
        return clone

    def _clear(self) -> None:
        self.board = np.full((self.rows, self.columns), EMPTY, np.int8)
        self._player = X
        self._over = False

    def _observation(self) -> np.ndarray:
        sides = (self._player, X + O - self._player)
        return (self.board[..., None] == sides).astype(np.uint8)

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self._legal_moves().astype(np.int8)}

    def _completes_line(self, row: int, column: int) -> bool:
        lines = (
            self.board[row],
            self.board[:, column],
            self.board.diagonal(column - row),
            self.board[:, ::-1].diagonal(self.columns - 1 - column - row),
        )
        winning_run = bytes([self._player]) * self.stones_to_win
        return any(winning_run in line.tobytes() for line in lines)
