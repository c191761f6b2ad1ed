"""The games that can be played perfectly."""

from collections.abc import Callable
from functools import cache

# From the moves so far and the legal ones, the first of the best. No wrapper can mislead it.
Solver = Callable[[list[int], list[int]], int]

_LINES = ({0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {0, 3, 6}, {1, 4, 7}, {2, 5, 8}, {0, 4, 8}, {2, 4, 6})


def _tictactoe(played: list[int], moves: list[int]) -> int:
    theirs, mine = frozenset(played[::-2]), frozenset(played[-2::-2])
    return min(moves, key=lambda move: _value(theirs, mine | {move}))


@cache
def _value(mover: frozenset[int], other: frozenset[int]) -> int:
    """1, 0 or -1 for the player to move, given the cells that each holds."""
    if any(line <= other for line in _LINES):
        return -1
    free = set(range(9)) - mover - other
    return max((-_value(other, mover | {cell}) for cell in free), default=0)


SOLVERS: dict[str, Solver] = {"rlapp/TicTacToe-v0": _tictactoe}
