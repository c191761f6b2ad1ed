"""A sweep's table as `sweep.json` and `sweep.csv`."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from rlapp.runs.studies.names import show_value
from rlapp.runs.studies.own_files import write_own

_COUNTS = ("finished", "failed", "iqm")
_ARRIVALS = ("target_return", "reached", "steps_to_target", "seconds_to_target")
_LIMITS = ("kept_limits", "excess")


def write_table(folder: Path, table: str) -> None:
    """`table` is JSON. A release's two files are known by saying the same."""
    path = folder / "sweep.json"
    try:
        earlier = _as_csv(path.read_text("utf-8")).encode()
    except (OSError, ValueError, LookupError, TypeError):
        earlier = None

    def is_earlier_csv(found: bytes) -> bool:
        return earlier is not None and found.splitlines() == earlier.splitlines()

    def is_earlier_json(found: bytes) -> bool:
        return earlier is not None and found.strip() == _as_written(found)

    write_own(folder / "sweep.csv", _as_csv(table).encode(), is_earlier_csv)
    write_own(path, f"{table}\n".encode(), is_earlier_json)


def _as_written(table: bytes) -> bytes:
    """Without any field that no table has."""
    found = json.loads(table)
    return json.dumps({key: found.get(key) for key in ("run_dir", "results")}).encode()


def _as_csv(table: str) -> str:
    rows = json.loads(table)["results"]
    keys = list(dict.fromkeys(key for row in rows for key in row["settings"]))
    last = (
        (*_ARRIVALS, *_LIMITS)
        if any(row.get("kept_limits") is not None for row in rows)
        else _ARRIVALS
    )
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, ["agent", *keys, *_COUNTS, "ci95_low", "ci95_high", *last]))
    for row in rows:
        names = [row["agent"], *(row["settings"].get(key, "") for key in keys)]
        scores = [*(row[x] for x in _COUNTS), *(row["ci95"] or (None, None))]
        writer.writerow([*map(_inert, names), *scores, *(row[x] for x in last)])
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts as a formula does, unless an apostrophe leads."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    # Some locales split at semicolons or tabs, so what follows one may start a cell too.
    return re.sub(
        r"(^|[;\t\r\n])(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])", r"\1'", show_value(value)
    )
