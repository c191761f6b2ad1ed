"""Says what a run is about to do."""

import logging
import math
from collections import Counter
from pathlib import Path

from rlapp.configs.agent_settings import ReplaySettings
from rlapp.configs.schema import Config
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.runs.training.devices import describe_devices
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import convolved_images
from rlapp.spaces.roles import listed_roles, listed_sides
from rlapp.spaces.sets import set_leaves
from rlapp.system.memory_limits import format_bytes

logger = logging.getLogger(__name__)


def introduce(loop: TrainingLoop, run_dir: Path, steps: int, left_out: tuple[str, ...]) -> None:
    learner = loop.learner
    config, group = learner.agent.config, learner.group
    counts = Counter[str]()
    for role in learner.roles.values():
        counts.update({name: optimizer.size for name, optimizer in role.engine.optimizers.items()})
    if loop.envs:
        label, source = "Environment", f"{config.num_envs} x {config.env} ({loop.envs[0].summary})"
    else:
        label, source = (
            "Dataset",
            f"{config.dataset}, {learner.replicas[0].buffer.length:,} transitions",
        )
    lines = {
        label: source
        + ", with action masks" * learner.agent.description.has_masks
        + f", in each of {group.size} replicas" * (group.size > 1),
        "Agent": f"{config.agent}, seed {config.seed}, {config.steps:,} steps"
        + f", resumed at {steps:,}" * (steps > 0),
        "Parameters": ", ".join(f"{name} {count:,}" for name, count in counts.items()),
        "Device": describe_devices(group),
    }
    if not config.native_kernels:
        lines["Updates"] = "XLA, as native_kernels is false"
    if team := learner.agent.description.team:
        lines["Roles"] = listed_roles(team)
        if config.agent_settings.sees_state():
            sees = (
                f"{team.state_size:,} numbers of the whole game"
                if team.state_size
                else "its own observation"
            )
            lines["Critic"] = f"each sees {sees}"
        if team.has_rivals:
            lines["Score"] = f"against opponents, as the agents are rivals{listed_sides(team)}"
    if sets := [
        x.name for each in learner.replicas for x in set_leaves(each.agent.description, config)
    ]:
        lines["Sets"] = ", ".join(dict.fromkeys(sets))
    if config.constraints:
        lines["Constraints"] = ", ".join(config.constraints)
    if left_out:
        lines["Left out"] = f"{', '.join(left_out)}, as networks need a fixed size"
    if images := _describe_images(learner.agent.description, config):
        lines["Images"] = images
    if config.eval.env or config.eval.env_kwargs:
        arguments = (f"{key}={value!r}" for key, value in config.eval.env_kwargs.items())
        lines["Evaluation"] = ", ".join([config.eval.env or config.env, *arguments])
    if isinstance(config.agent_settings, ReplaySettings):
        buffers = [replica.buffer for replica in learner.replicas_on(0).values()]
        memory = format_bytes(sum(buffer.nbytes for buffer in buffers))
        lines["Replay"] = (
            f"{sum(buffer.capacity for buffer in buffers):,} steps, {memory} of memory"
        )
    for label, text in (lines | learner.agent.summary() | {"Run folder": run_dir}).items():
        logger.info("%-13s%s", label, text)


def _describe_images(description: EnvDescription, config: Config) -> str:
    forms = convolved_images(description, config) if config.network.encoder == "auto" else {}
    readings = []
    for name, form in forms.items():
        shape = description.observation_fields[name][0]
        channels = math.prod(shape) // (form.rows * form.columns)
        side = "first" if form.row_axis == len(shape) - 2 else "last"
        readings.append(
            f"{name} {shape} as {form.rows} x {form.columns} with {channels} channels {side}"
        )
    return "; ".join(readings) + " (see network.image_layout)" * bool(readings)
