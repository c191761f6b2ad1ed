"""Brings the training state of an earlier format up to today's."""

import math
import re
from collections import defaultdict

import numpy as np

from rlapp.configs.schema import Config
from rlapp.core.spaces import Arrays, EnvDescription

_RENAMED_SINCE_1 = {
    r"^engine/(steps_taken|steps_skipped|skipped_in_a_row|loss_scale)$": r"engine/stages/0/\1",
    r"^(replicas/\d+/collector)/memory$": r"\1/carry",
}


def training_of_format_1(
    arrays: Arrays, weights: Arrays, config: Config, description: EnvDescription
) -> Arrays:
    upgraded = {}
    for name, array in arrays.items():
        for old, new in _RENAMED_SINCE_1.items():
            name = re.sub(old, new, name)
        upgraded[name] = array
    for name in arrays:
        if buffer := re.fullmatch(r"(replicas/\d+/buffer/fields)/reward", name):
            if f"{buffer[1]}/extras/action" in arrays and config.normalize.rewards:
                # A search's values were in the scale of their day. The latest is the best guess.
                upgraded[f"{buffer[1]}/extras/value"] *= _root_mean_square_reward(weights)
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


def _root_mean_square_reward(weights: Arrays) -> float:
    mean, variance = (
        float(weights[f"normalizers/rewards/{name}"]) for name in ("mean", "variance")
    )
    return math.sqrt(variance + mean**2) or 1.0
