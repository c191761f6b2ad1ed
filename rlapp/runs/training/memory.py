"""Estimates the memory that a config asks for, and refuses what cannot fit."""

import contextlib
import itertools
from pathlib import Path

import numpy as np
import psutil

from rlapp.configs.agent_settings import ReplaySettings, Sizes
from rlapp.configs.schema import Config, section_of
from rlapp.core.packing import Packing
from rlapp.core.spaces import EnvDescription
from rlapp.core.vision import convolved_images
from rlapp.errors import UsageError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FLOAT = 4
_PARAMETER = 8 * _FLOAT  # Itself, a flat copy, a gradient, two moments and a checkpoint's copies.
_COMFORTABLE = 0.8  # Of the memory, for a size that is suggested: other programs need some too.
_STEP_INDEXES = 32  # What a replay keeps to find a step's frames, episode and priority.
_HOSTED_ENV = 20_000  # The least that one Gymnasium environment takes.


def format_bytes(count: float) -> str:
    for unit in ("kB", "MB", "GB"):
        count /= 1000
        if count < 1000:
            return f"{count:.3g} {unit}"
    return f"{count / 1000:,.0f} TB"


def memory_limit() -> int:
    """The machine's memory, or the container's if that is less."""
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_memory(config: Config, description: EnvDescription) -> None:
    needs = estimate_memory(config, description)
    total, limit = sum(needs.values()) * config.replicas, memory_limit()
    if total > limit:
        settings = max(needs, key=needs.__getitem__)
        own = config.agent_settings
        if isinstance(own, ReplaySettings) and settings.endswith(".replay_size"):
            spare = _COMFORTABLE * limit / config.replicas - sum(needs.values()) + needs[settings]
            fits = int(own.replay_size * spare / needs[settings])
            if fits > 0:  # Rounded down to two digits.
                settings += f" to {fits - fits % 10 ** max(len(str(fits)) - 2, 0)}, which would fit"
        raise UsageError(
            f"This run needs about {format_bytes(total)} of memory, and the machine has "
            f"{format_bytes(limit)}. Lower {settings}."
        )


def estimate_memory(config: Config, description: EnvDescription) -> dict[str, int]:
    """The bytes that one replica needs, roughly, by the settings that decide them."""
    packing = Packing(description)
    leaves = {
        k: int(np.prod(shape)) * dtype.itemsize for k, (shape, dtype) in packing.fields.items()
    }
    observation, (depth, stacked) = sum(leaves.values()), packing.stacking(config.frame_stack)
    frame = sum(size // depth if name in stacked else size for name, size in leaves.items())
    outputs = description.mask_size + sum(leaf.size for leaf in description.actions.leaves)
    network, settings = config.network, config.agent_settings
    carry = network.memory_size if network.recurrent else 0
    step = 2 * observation + _FLOAT * (outputs + 2 * carry + 6)
    rollout = config.num_envs * settings.rollout_steps
    parameters, activations = _network_size(config, description, outputs, carry)

    section = section_of(config.agent)
    needs = {
        "network.hidden or the other sizes under `network`": _PARAMETER * parameters,
        f"num_envs or {section}.rollout_steps": 4 * rollout * step + config.num_envs * _HOSTED_ENV,
    }
    stored_step = step - 2 * observation + frame + _STEP_INDEXES
    sizes = Sizes(
        observation, step, stored_step, outputs, 2 * _PARAMETER * (1, *network.hidden)[-1]
    )
    for names, count in settings.memory_needs(config.num_envs, sizes).items():
        needs[" or ".join(f"{section}.{name}" for name in names.split(" or "))] = count
    batch_bytes = 3 * _FLOAT * activations * config.minibatch_size // config.optimizer.chunks
    return needs | {"the size of a minibatch, or raise optimizer.chunks": batch_bytes}


def _network_size(
    config: Config, description: EnvDescription, outputs: int, carry: int
) -> tuple[int, int]:
    """The parameters, and the activations of one sample."""
    network, images = config.network, convolved_images(description, config)
    features, parameters, activations = carry, 6 * carry**2, 0
    for leaf in description.observations.leaves:
        if image := images.get(leaf.name):
            pixels = image.rows * image.columns
            channels = 4 if image.large else network.channels * (2 * network.blocks + 1)
            features += 512
            parameters += (9 * network.channels + pixels) * channels * 8
            activations += leaf.size + pixels * channels
        elif leaf.observation_dtype == "int64" and leaf.choices is not None:
            features += int(leaf.choices.sum())
        else:
            features += leaf.size
    widths = [features, *network.hidden, outputs]
    parameters += 2 * sum(a * b for a, b in itertools.pairwise(widths))
    return parameters, activations + 2 * sum(widths)
