"""A vector's `info`: a dict of arrays, where `_key` says which rows have `key`."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlapp.core.info_numbers import MOST_KEYS

_MOST_DEPTH = 4


def numbers_by_row(
    info: Mapping[str, Any], rows: int, prefix: str = "", depth: int = 1
) -> dict[str, np.ndarray]:
    """Float `[rows]` by dotted key, with NaN where a row has none. A lone number is every row's."""
    numbers: dict[str, np.ndarray] = {}
    for key, value in itertools.islice(info.items(), 4 * MOST_KEYS):
        if key in ("final_obs", "final_info") or _is_flags(key, info):
            continue
        is_array = isinstance(value, int | float) or getattr(value, "shape", None) in ((), (rows,))
        if isinstance(value, Mapping) and depth < _MOST_DEPTH:
            numbers |= numbers_by_row(value, rows, f"{prefix}{key}.", depth + 1)
        elif is_array and (array := np.asarray(value)).dtype.kind in "biuf":
            given = np.broadcast_to(info.get(f"_{key}", True), rows)
            numbers[f"{prefix}{key}"] = np.where(given, array.astype(np.float64), np.nan)
    return numbers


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
        return float(value) if isinstance(value, int | np.integer) else value

    vector._add_info = lambda infos, info, row: gather(
        infos, {key: mended(key, value) for key, value in info.items()}, row
    )


def _is_flags(key: Any, info: Mapping[str, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in info
