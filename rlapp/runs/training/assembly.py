"""Builds the environments, learner and trainer of a planned run."""

import dataclasses
import logging
import math
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from rlapp.configs.agent_settings import ReplaySettings
from rlapp.configs.loader import differences
from rlapp.configs.schema import Config, section_of
from rlapp.core.agent_factory import make_agent
from rlapp.core.compilation import is_gpu
from rlapp.core.environment import CompiledEnvironment
from rlapp.core.loop.overlap import OverlappedLoop
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.envs.kinds import open_environment
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.errors import UsageError
from rlapp.policy.cache import suits_litert
from rlapp.runs.datasets.cloning import learn_from
from rlapp.runs.datasets.demonstrations import read_demonstrations
from rlapp.runs.distributed.replication import read_weights, set_weights
from rlapp.runs.evaluation.limits import require_reported
from rlapp.runs.policy import Policy
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import MetricsLog
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training.callbacks import RunState
from rlapp.runs.training.devices import describe_devices
from rlapp.runs.training.evaluator import Evaluator
from rlapp.runs.training.fit import evaluation_builder, with_roles
from rlapp.runs.training.logbook import Logbook
from rlapp.runs.training.plan import Plan
from rlapp.runs.training.request import Request
from rlapp.runs.training.rescoring import score_again
from rlapp.runs.training.rules import TrainerState
from rlapp.runs.training.trainer import Trainer
from rlapp.runs.training.training_state import has_python_episodes, restore_training
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import convolved_images
from rlapp.spaces.sets import set_leaves
from rlapp.spaces.stored import decode_description, encode_description
from rlapp.system.memory_limits import format_bytes
from rlapp.system.processes import available_cores

logger = logging.getLogger(__name__)


def build_trainer(
    request: Request, plan: Plan, instances: Instances, group: ReplicaGroup, resources: ExitStack
) -> Trainer:
    config, folder = plan.config, plan.folder
    builder = EnvBuilder.from_config(config, request.factory)
    loop = _build_loop(request, plan, builder, instances, group)
    learner = loop.learner
    resources.push(instances)  # They close first, while a signal still only asks to stop.
    steps = int(learner.env_steps)

    # The folder comes last, so that a run that is refused leaves none behind.
    log = None
    if folder:
        folder.write_config(config, plan.resumed.unchecked_config if plan.resumed else None)
    elif group.is_chief:
        folder = resources.enter_context(RunFolder.create(config, request.run_dir))
    if folder:
        resume_step = plan.state.logged if request.resume else None
        log = resources.enter_context(closing(MetricsLog(folder.path, resume_step)))
    run_dir = Path(group.from_chief(folder and str(folder.path)))
    _introduce(loop, run_dir, steps, instances.check(builder).left_out)

    policy = Policy.of(learner.agent, steps, group.devices[0], request.factory, instances)
    resources.callback(setattr, policy, "instances", None)  # A callback may keep the policy.
    run = RunState(run_dir, policy, config.steps, steps, envs=loop.envs)
    resources.callback(setattr, run, "envs", ())
    evaluator = Evaluator(
        run,
        evaluation_builder(config, request.factory),
        group,
        request.signals,
        loop.is_compiled,
    )
    if folder and plan.is_stale:
        score_again(folder, evaluator, policy, plan.state)
    state = TrainerState.from_dict(group.from_chief(dataclasses.asdict(plan.state)))
    policy.stochastic = state.stochastic
    return Trainer(
        loop,
        folder,
        Logbook(run, log, state.update),
        evaluator,
        instances.restarts,
        state,
        run,
        request.signals,
        request.callbacks,
        request.on_progress,
    )


def _build_loop(
    request: Request, plan: Plan, builder: EnvBuilder, instances: Instances, group: ReplicaGroup
) -> TrainingLoop:
    config, description = plan.config, instances.check(builder).description
    source = plan.resumed or (_first_weights(config) if group.is_chief else None)
    if source:
        source.require_spaces(description)
    stored = group.from_chief(source and encode_description(source.description))
    stored = stored and decode_description(stored)
    description = with_roles(config, description.encoded_as(stored or description), stored)
    training = plan.resumed.training() if plan.resumed else {}
    # A run that has saved the episodes of a Python environment stays with that.
    may_compile = not group.from_chief(has_python_episodes(training))
    actors_act = not is_gpu(group.devices[0]) and suits_litert(config, description)
    cores = max(1, available_cores() // len(group.devices))
    envs = [
        open_environment(
            builder,
            instances,
            stream=x,
            cores=cores,
            actors_act=actors_act,
            may_compile=may_compile,
            with_state=bool(description.state_size),
        )
        for x in range(group.first_index, group.first_index + len(group.devices))
    ]
    if isinstance(envs[0], CompiledEnvironment):
        require_reported(config.limits, envs[0].info_keys, config.env)
    # Other machines, or an update, would be left halfway.
    may_break_off = group.workers == 1 and not config.overlap
    loop = (OverlappedLoop if config.overlap else TrainingLoop)(
        lambda: make_agent(description, config),
        envs,
        group,
        request.signals.check if may_break_off else lambda: None,
    )
    learner = loop.learner
    set_weights(learner, source.weights() if source else read_weights(learner))
    if group.from_chief(plan.resumed is not None):
        restore_training(loop, training)
    elif config.demonstrations:
        data = plan.demonstrations or read_demonstrations(config, description)
        plan.demonstrations = None  # They may be large.
        learn_from(data, loop, request.signals.check if group.workers == 1 else lambda: None)
        # Due at step 0, so that the clone is kept as the best if learning only makes it worse.
        plan.state.evaluated = plan.state.logged = -1
    return loop


def _first_weights(config: Config) -> Checkpoint | None:
    """The checkpoint that `init_from` names, if its weights mean the same under `config`."""
    if config.init_from is None:
        return None
    source = find_checkpoint(config.init_from)
    own = [f"{section_of(config.agent)}.{name}" for name in config.agent_settings.architecture]
    differing = [
        key
        for key in differences(source.unchecked_config, config)
        if key in ("agent", *own) or key.startswith(("network.", "normalize.", "roles."))
    ]
    if differing:
        raise UsageError(
            f"The weights in {source.path} were trained with other values of "
            f"{', '.join(differing)}. Use the same, or drop --init-from."
        )
    logger.info("Starting from the weights of %s.", source.path)
    return source


def _introduce(loop: TrainingLoop, run_dir: Path, steps: int, left_out: tuple[str, ...]) -> None:
    learner = loop.learner
    config, group = learner.agent.config, learner.group
    counts = Counter[str]()
    for role in learner.roles.values():
        counts.update({name: optimizer.size for name, optimizer in role.engine.optimizers.items()})
    lines = {
        "Environment": f"{config.num_envs} x {config.env} ({loop.envs[0].summary})"
        + ", with action masks" * learner.agent.description.has_masks
        + f", in each of {group.size} replicas" * (group.size > 1),
        "Agent": f"{config.agent}, seed {config.seed}, {config.steps:,} steps"
        + f", resumed at {steps:,}" * (steps > 0),
        "Parameters": ", ".join(f"{name} {count:,}" for name, count in counts.items()),
        "Device": describe_devices(group),
    }
    if team := learner.agent.description.team:
        lines["Roles"] = "; ".join(f"{x.name} ({', '.join(x.agents)})" for x in team.roles)
        if config.agent_settings.sees_state():
            sees = (
                f"{team.state_size:,} numbers of the whole game"
                if team.state_size
                else "its own observation"
            )
            lines["Critic"] = f"each sees {sees}"
        if team.has_rivals:
            lines["Score"] = "against opponents, as the agents are rivals"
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
