"""Brings the config and the training state of an earlier format up to today's."""

import math
import re
from collections import defaultdict

import numpy as np

from rlapp.configs.loader import with_overrides
from rlapp.configs.schema import Config
from rlapp.spaces.description import Arrays, EnvDescription
from rlapp.spaces.packing import Packing

_RENAMED_SINCE_1 = {
    r"^engine/(steps_taken|steps_skipped|skipped_in_a_row|loss_scale)$": r"engine/stages/0/\1",
    r"^(replicas/\d+/collector)/memory$": r"\1/carry",
}


def config_of_format_1(config: Config, description: EnvDescription) -> Config:
    """A game's scores are against one opponent, and those to come are ranked with them."""
    return with_overrides(config, {"eval.opponents": []}) if description.players == 2 else config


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
            _store_frames_once(upgraded, buffer[1].removesuffix("/fields"), config, description)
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


def _store_frames_once(
    arrays: Arrays, buffer: str, config: Config, description: EnvDescription
) -> None:
    """Format 1 has both observations of each step. This lays them out as `Frames` does."""
    packing, envs = Packing(description), config.num_envs
    depth, stacked = packing.stacking(config.frame_stack)
    length = config.agent_settings.buffer_length(envs)
    written = int(arrays[f"{buffer}/steps_written"])
    times = np.arange(max(written - length, 0), written)
    ring_length = min(written, length) + depth
    rows = (times + depth) % ring_length
    leaves = {}
    starts = np.zeros((len(times), envs), bool)  # The oldest step goes on from earlier frames.
    for name, (shape, _) in packing.fields.items():
        frames = (-1, envs, *(shape if name in stacked else (1, *shape)))
        now, after = (
            arrays.pop(f"{buffer}/fields/{field}/{name}").reshape(frames)
            for field in ("observation", "next_observation")
        )
        for index, time in enumerate(times[1:], 1):
            differs = now[time % length] != after[(time - 1) % length]
            starts[index] |= differs.reshape(envs, -1).any(axis=1)
        leaves[name] = now, after

    def store(name: str, values: np.ndarray) -> np.ndarray:
        ring = np.zeros((ring_length, *values.shape[1:]), values.dtype)
        ring[rows] = values
        arrays[f"{buffer}/frames/{name}"] = ring.reshape(-1, *ring.shape[2:])
        return ring

    store("starts", starts)
    store("started", starts.cumsum().reshape(starts.shape))
    at, env = np.nonzero(starts)
    for name, (now, after) in leaves.items():
        ring = store(f"next/{name}", after[times % length, :, -1])
        for back in range(1, now.shape[2] + 1) if written else ():
            ring[rows[0] - back] = now[times[0] % length, :, -back]
        firsts = now[times[at] % length, env, -1]
        unused = np.zeros((1, *firsts.shape[1:]), firsts.dtype)  # Starts count from 1.
        arrays[f"{buffer}/frames/first/{name}"] = np.concatenate([unused, firsts])


def _root_mean_square_reward(weights: Arrays) -> float:
    mean, variance = (
        float(weights[f"normalizers/rewards/{name}"]) for name in ("mean", "variance")
    )
    return math.sqrt(variance + mean**2) or 1.0
