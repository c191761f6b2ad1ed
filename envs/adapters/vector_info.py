"""A vector's `info`: a dict of arrays, where `_key` says which rows have `key`."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlapp.core.metrics.info_numbers import MOST_KEYS, numbers_in

_MOST_DEPTH = 4


def numbers_by_row(
    info: Mapping[str, Any], rows: int, prefix: str = "", depth: int = 1
) -> dict[str, np.ndarray]:
    """Float `[rows]` by dotted key, with NaN where a row has none. A lone number is every row's."""
    numbers: dict[str, np.ndarray] = {}
    for key, value in itertools.islice(info.items(), 4 * MOST_KEYS):
        if key in ("final_obs", "final_info") or _is_flags(key, info):
            continue
        if isinstance(value, Mapping) and depth < _MOST_DEPTH:
            found = numbers_by_row(value, rows, f"{prefix}{key}.", depth + 1)
        else:
            found = _columns(f"{prefix}{key}", value, rows)
        if (given := np.asarray(info.get(f"_{key}", ()))).shape == (rows,):
            found = {name: np.where(given, column, np.nan) for name, column in found.items()}
        numbers |= found
    return numbers


def final_numbers(info: Mapping[str, Any], rows: int) -> dict[str, np.ndarray]:
    """Those of `final_info`, which is like `info`, or has a dict for each row that ended."""
    final = info["final_info"]
    if isinstance(final, Mapping):
        return numbers_by_row(final, rows)
    return {key.removeprefix("."): x for key, x in _columns("", final, rows).items()}


def row_of(value: Any, row: int) -> Any:
    """One row of a list or an array, or of a dict or tuple of them."""
    if isinstance(value, Mapping):
        return {key: row_of(value[key], row) for key in value if not _is_flags(key, value)}
    if isinstance(value, tuple):
        return tuple(row_of(part, row) for part in value)
    return value[row]


def keep_info_whole(vector: Any) -> None:
    """Mends two faults in how Gymnasium's vectors gather their rows' `info`.

    A key takes the type of its first value, so that 0.7 after 0 becomes 0. And `final_obs` is not
    copied, so that the reset overwrites an array that is reused.
    """
    gather = vector._add_info

    def mended(key: str, value: Any) -> Any:
        if key == "final_obs":
            return copy.deepcopy(value)
        is_number = isinstance(value, int | np.generic | np.ndarray) and np.ndim(value) == 0
        return float(value) if is_number and np.asarray(value).dtype.kind in "biu" else value

    vector._add_info = lambda infos, info, row: gather(
        infos, {key: mended(key, value) for key, value in info.items()}, row
    )


def _columns(key: str, value: Any, rows: int) -> dict[str, np.ndarray]:
    shape = getattr(value, "shape", None)
    if isinstance(value, int | float) or shape in ((), (rows,), (rows, 1)):
        value = np.asarray(value).reshape(-1)
        if value.dtype.kind in "biuf":
            return {key: np.broadcast_to(value.astype(np.float64), rows)}
    elif not isinstance(value, list | tuple):
        return {}
    columns: dict[str, np.ndarray] = {}
    for row, own in enumerate(value if len(value) == rows else ()):  # Each may be None, or a dict.
        for name, number in numbers_in({key: own}).items() if own is not None else ():
            if name not in columns:
                columns[name] = np.full(rows, np.nan)
            columns[name][row] = number
    return columns


def _is_flags(key: Any, info: Mapping[str, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in info
