"""Brings the training state of an earlier format up to today's."""

import re
from collections import defaultdict

import numpy as np

from rlapp.core.spaces import Arrays, EnvDescription

_RENAMED_SINCE_1 = {
    r"^engine/(steps_taken|steps_skipped|skipped_in_a_row|loss_scale)$": r"engine/stages/0/\1",
    r"^(replicas/\d+/collector)/memory$": r"\1/carry",
}


def upgrade_training(arrays: Arrays, format_version: int, description: EnvDescription) -> Arrays:
    if format_version > 1:
        return arrays
    upgraded = {}
    for name, array in arrays.items():
        for old, new in _RENAMED_SINCE_1.items():
            name = re.sub(old, new, name)
        upgraded[name] = array
    for name in arrays:
        if buffer := re.fullmatch(r"(replicas/\d+/buffer/fields)/reward", name):
            _move_actions_out_of_extras(upgraded, buffer[1], description)
    return upgraded


def _move_actions_out_of_extras(arrays: Arrays, fields: str, description: EnvDescription) -> None:
    """Format 1 has a search's one choice, or else a policy's sample for each leaf."""
    if f"{fields}/extras/action" in arrays:
        arrays[f"{fields}/action/discrete"] = arrays.pop(f"{fields}/extras/action")[:, None]
        return
    kinds = defaultdict(list)
    for leaf in description.actions.leaves:
        kind = "continuous" if leaf.choices is None else "discrete"
        kinds[kind].append(arrays.pop(f"{fields}/extras/sample/{leaf.name}"))
    for kind, columns in kinds.items():
        arrays[f"{fields}/action/{kind}"] = np.hstack(columns)
