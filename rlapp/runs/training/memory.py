"""Estimates the memory that a config asks for, and refuses what cannot fit."""

import itertools
import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rlapp.configs.agent_settings import ReplaySettings, Sizes
from rlapp.configs.schema import Config, section_of
from rlapp.errors import UsageError
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import categories_in_grids, convolved_images
from rlapp.spaces.packing import Packing
from rlapp.system.memory_limits import available_memory, format_bytes, memory_limit

logger = logging.getLogger(__name__)

_NOTABLE = 10**9  # Bytes from which a run says what it needs.
_FLOAT = 4
_PARAMETER = 8 * _FLOAT  # Itself, a flat copy, a gradient, two moments and a checkpoint's copies.
# Floats for each sample and unit, over an agent's networks and their gradients, as measured.
_HIDDEN_UNIT, _EDGE_UNIT = 11, 6
_NOISE = 2 * _FLOAT  # For each step of a rollout and output: it is drawn in advance.
_COMFORTABLE = 0.8  # Of the memory, for a size that is suggested: other programs need some too.
_STEP_INDEXES = 32  # What a replay keeps to find a step's frames, episode and priority.
_PYTHON_ENV = 20_000  # The least that one Gymnasium environment takes.


def check_memory(config: Config, roles: Sequence[tuple[Config, EnvDescription]]) -> None:
    """Refuses a run that cannot fit, and announces one that needs much."""
    needs = dict(sum((Counter(estimate_memory(*role)) for role in roles), Counter()))
    replay = f"{section_of(config.agent)}.replay_size"
    # The second copy of a replay is needed only to resume, and by then more memory may be free.
    running = needs | {name: count // 2 for name, count in needs.items() if name == replay}
    available = available_memory()
    _require_room(config, needs, memory_limit(), "the machine has {}")
    _require_room(config, running, available, "only {} is available")
    if (total := sum(running.values()) * config.replicas) > min(_NOTABLE, available / 4):
        logger.info(
            "This run needs about %s of memory, and %s is available. To need less, lower %s.",
            *(format_bytes(total), format_bytes(available), max(running, key=running.__getitem__)),
        )


def _require_room(config: Config, needs: dict[str, int], room: int, wording: str) -> None:
    if (total := sum(needs.values()) * config.replicas) <= room:
        return
    settings, own = max(needs, key=needs.__getitem__), config.agent_settings
    if isinstance(own, ReplaySettings) and settings.endswith(".replay_size"):
        free = _COMFORTABLE * min(room, available_memory()) / config.replicas
        fits = int(
            own.replay_size * (free - sum(needs.values()) + needs[settings]) / needs[settings]
        )
        if fits > 0:  # Rounded down to two digits.
            settings += f" to {fits - fits % 10 ** max(len(str(fits)) - 2, 0)}, which would fit"
    raise UsageError(
        f"This run needs about {format_bytes(total)} of memory, and "
        f"{wording.format(format_bytes(room))}. Lower {settings}."
    )


def estimate_memory(config: Config, description: EnvDescription) -> dict[str, int]:
    """The bytes that one replica needs, roughly, by the settings that decide them."""
    packing = Packing(description)
    leaves = {
        k: int(np.prod(shape)) * dtype.itemsize for k, (shape, dtype) in packing.fields.items()
    }
    observation, (depth, stacked) = sum(leaves.values()), packing.stacking(config.frame_stack)
    frame = sum(size // depth if name in stacked else size for name, size in leaves.items())
    elements = sum(leaf.size for leaf in description.actions.leaves)
    outputs = description.mask_size + elements
    network, settings = config.network, config.agent_settings
    carry = network.memory_size if network.recurrent else 0
    recorded = elements + len(description.choices) + outputs * settings.stores_policy
    step = 2 * observation + _FLOAT * (recorded + 2 * carry + 6)
    rollout = config.num_envs * settings.rollout_steps
    parameters, activations = _network_size(config, description, outputs, carry)

    section = section_of(config.agent)
    collecting = rollout * (4 * step + _NOISE * outputs) + config.num_envs * _PYTHON_ENV
    needs = {
        "network.hidden or the other sizes under `network`": _PARAMETER * parameters,
        f"num_envs or {section}.rollout_steps": collecting,
    }
    stored_step = step - 2 * observation + frame + _STEP_INDEXES
    sizes = Sizes(
        observation, step, stored_step, outputs, 2 * _PARAMETER * (1, *network.hidden)[-1]
    )
    for names, count in settings.memory_needs(config.num_envs, sizes).items():
        needs[" or ".join(f"{section}.{name}" for name in names.split(" or "))] = count
    samples = config.minibatch_size * settings.network_passes() / config.optimizer.chunks
    learning = int(samples * activations * _FLOAT)
    # Without a replay, the targets take the values of a whole rollout at once.
    at_once = config.num_envs if isinstance(settings, ReplaySettings) else rollout
    valuing = 2 * _FLOAT * at_once * max(network.hidden, default=0)
    if valuing > learning:
        return needs | {f"network.hidden, num_envs or {section}.rollout_steps": valuing}
    return needs | {
        "network.hidden or the size of a minibatch, or raise optimizer.chunks": learning
    }


def _network_size(
    config: Config, description: EnvDescription, outputs: int, carry: int
) -> tuple[int, int]:
    """The parameters, and the floats that learning from one sample takes."""
    network, images = config.network, convolved_images(description, config)
    grids = categories_in_grids(description, config)
    features, parameters, activations = carry, 6 * carry**2, 0
    for leaf in description.observations.leaves:
        if image := images.get(leaf.name):
            pixels = image.rows * image.columns
            channels = 4 if image.large else network.channels * (2 * network.blocks + 1)
            features += 512
            parameters += (9 * network.channels + pixels) * channels * 8
            activations += leaf.size * (1 + grids.get(leaf.name, 0)) + pixels * channels
        elif leaf.observation_dtype == "int64" and leaf.choices is not None:
            features += int(leaf.choices.sum())
        else:
            features += leaf.size
    widths = [features, *network.hidden, outputs]
    parameters += 2 * sum(a * b for a, b in itertools.pairwise(widths))
    activations = 3 * activations + _EDGE_UNIT * (features + outputs)
    return parameters, activations + _HIDDEN_UNIT * sum(network.hidden)
