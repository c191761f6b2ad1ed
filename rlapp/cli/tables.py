"""Plain-text tables that fit 80 columns."""

from collections.abc import Sequence
from itertools import zip_longest

from rlapp.cli.wrapping import WIDTH, wrap

Rows = Sequence[Sequence[str]]

_GAP = "  "
_INDENT = 2  # Of the further lines of a cell.
_NARROWEST = 20  # A column this narrow is not wrapped, so a figure or an interval stays whole.


def figure(value: float | None) -> str:
    from rlapp.runs.studies.estimates import show_figure  # NumPy would slow `--help`.

    return show_figure(value)


def fits(rows: Rows) -> bool:
    """Whether every row can have a single line."""
    return _excess(_natural_widths(rows)) <= 0


def format_table(rows: Rows) -> str:
    """Left-aligned columns, which wrap if they must. The first row is the heading.

    A first cell that cannot be wrapped to its column stands above the rest of its row.
    """
    widths = _fitted_widths(rows)
    lines = []
    for row in rows:
        cells = [wrap(cell, width, _INDENT) for cell, width in zip(row, widths, strict=True)]
        if max(map(len, cells[0])) > widths[0]:
            lines += wrap(row[0], WIDTH, _INDENT)
            cells[0] = []
        for parts in zip_longest(*cells, fillvalue=""):
            lines.append(_GAP.join(map(str.ljust, parts, widths)).rstrip())
    return "\n".join(lines)


def _natural_widths(rows: Rows) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _excess(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1) - WIDTH


def _fitted_widths(rows: Rows) -> list[int]:
    """The first column gives way first, down to its heading. Then the widest of the others do."""
    widths = _natural_widths(rows)
    words = [[max(wrap(cell, _NARROWEST, _INDENT), key=len) for cell in row] for row in rows]
    floors = [max(width, _NARROWEST) for width in _natural_widths(words)]
    widths[0] = max(widths[0] - max(_excess(widths), 0), min(len(rows[0][0]), floors[0]), 1)
    while _excess(widths) > 0:
        loose = [at for at, width in enumerate(widths) if width > floors[at]]
        if not loose:
            break
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths
