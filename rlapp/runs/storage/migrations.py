"""Brings the training state of an earlier format up to today's."""

import re

from rlapp.core.spaces import Arrays, EnvDescription

_RENAMED_SINCE_1 = {
    r"^engine/(steps_taken|steps_skipped|skipped_in_a_row|loss_scale)$": r"engine/stages/0/\1",
    r"^(replicas/\d+/collector)/memory$": r"\1/carry",
    r"^(replicas/\d+/buffer/fields)/extras/sample/": r"\1/action/",
}


def upgrade_training(arrays: Arrays, format_version: int, description: EnvDescription) -> Arrays:
    if format_version > 1:
        return arrays
    upgraded = {}
    for name, array in arrays.items():
        for old, new in _RENAMED_SINCE_1.items():
            name = re.sub(old, new, name)
        if searched := re.fullmatch(r"(replicas/\d+/buffer/fields)/extras/action", name):
            name, array = (
                f"{searched[1]}/action/{description.actions.leaves[0].name}",
                array[:, None],
            )
        upgraded[name] = array
    return upgraded
