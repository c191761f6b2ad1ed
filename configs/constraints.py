"""Limits such as `info/violation <= 0.02`. They are parsed, and never evaluated."""

import math
import re
from typing import NamedTuple

_FORM = re.compile(r"(?:eval/)?(info|info_sum|info_last)/(.+?)\s*(<=|>=|≤|≥)\s*(\S+?)\s*(%?)", re.I)


class Constraint(NamedTuple):
    text: str
    kind: str  # info, info_sum or info_last
    key: str
    sign: int  # 1 for an upper limit, and -1 for a lower one.
    limit: float

    @property
    def tag(self) -> str:
        return f"{self.kind}/{self.key}"


def parse_constraint(text: object) -> Constraint:
    try:
        found = _FORM.fullmatch(str(text).strip())
        limit = float(found[4]) / (100 if found[5] else 1) if found else math.nan
    except ValueError:
        limit = math.nan
    if not (found and math.isfinite(limit)):
        raise ValueError(
            "should be info/KEY, info_sum/KEY or info_last/KEY, then <= or >=, and then a number, "
            'as in "info/violation <= 0.02"'
        )
    return Constraint(found[0], found[1].lower(), found[2], 1 if found[3] in "<=≤" else -1, limit)
