"""Estimates the memory that a config asks for, and refuses what cannot fit."""

import contextlib
import itertools
from pathlib import Path

import numpy as np
import psutil

from rlapp.configs.schema import Config
from rlapp.core.spaces import EnvDescription
from rlapp.core.vision import convolved_images
from rlapp.errors import UsageError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FLOAT = 4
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
        raise UsageError(
            f"This run needs about {format_bytes(total)} of memory, and the machine has "
            f"{format_bytes(limit)}. Lower {settings}."
        )


def estimate_memory(config: Config, description: EnvDescription) -> dict[str, int]:
    """The bytes that one replica needs, roughly, by the settings that decide them."""
    fields = description.observation_fields.values()
    observation = sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in fields)
    outputs = description.mask_size + sum(leaf.size for leaf in description.actions.leaves)
    memory = config.network.memory_size if config.network.recurrent else 0
    step = 2 * observation + _FLOAT * (outputs + 2 * memory + 6)
    rollout = config.num_envs * config.agent_settings.rollout_steps
    parameters, activations = _network_size(config, description, outputs, memory)

    agent = config.agent
    needs: dict[str, int] = {
        # Weights, a flat copy, gradients, two moments and a checkpoint's copies.
        "network.hidden or the other sizes under `network`": 8 * _FLOAT * parameters,
        f"num_envs or {agent}.rollout_steps": 4 * rollout * step + config.num_envs * _HOSTED_ENV,
    }
    if agent == "muzero":
        muzero = config.muzero
        states = muzero.unroll_steps + 1
        windows = muzero.updates_per_rollout(config.num_envs) * muzero.batch_size
        observations: float = 1 + (states if muzero.bootstrap == "network" else 1)
        observations += states * (bool(muzero.consistency_weight) + muzero.reanalyse)
        window = int(observations * observation) + 16 * (states * outputs + muzero.target_steps)
        nodes = max(config.num_envs, muzero.batch_size) * muzero.simulations
        needs |= {
            "muzero.replay_size": 2 * muzero.replay_size * step,  # A checkpoint copies it.
            "muzero.updates_per_step or muzero.batch_size": windows * window,
            "muzero.simulations": _FLOAT * nodes * (muzero.state_size + 6 * outputs),
        }
    elif agent == "ppo":
        needs["ppo.epochs"] = config.ppo.epochs * (_FLOAT * rollout + 100_000)
    batch_bytes = 3 * _FLOAT * activations * config.minibatch_size // config.optimizer.chunks
    return needs | {"the size of a minibatch, or raise optimizer.chunks": batch_bytes}


def _network_size(
    config: Config, description: EnvDescription, outputs: int, memory: int
) -> tuple[int, int]:
    """The parameters, and the activations of one sample."""
    network, images = config.network, convolved_images(description, config)
    features, parameters, activations = memory, 6 * memory**2, 0
    for leaf in description.observations.leaves:
        if image := images.get(leaf.name):
            pixels = image.rows * image.columns
            channels = 4 if image.large else network.channels * (2 * network.blocks + 1)
            features += 512
            parameters += (9 * network.channels + pixels) * channels * 8
            activations += leaf.size + pixels * channels
        elif leaf.observation_dtype == "int64" and leaf.choices is not None:
            features += leaf.size * int(leaf.choices.max())
        else:
            features += leaf.size
    if config.agent == "muzero":
        muzero = config.muzero
        outputs += 2 * (muzero.state_size + muzero.value_support + muzero.reward_support)
    widths = [features, *network.hidden, outputs]
    parameters += 2 * sum(a * b for a, b in itertools.pairwise(widths))
    return parameters, activations + 2 * sum(widths)
