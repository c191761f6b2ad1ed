"""Builds the environments, learner and trainer of a planned run."""

import dataclasses
import logging
from contextlib import ExitStack, closing
from pathlib import Path

from rlapp.configs.loader import differences
from rlapp.configs.schema import Config, section_of
from rlapp.core.agent_factory import make_agent
from rlapp.core.compilation import is_gpu
from rlapp.core.environment import CompiledEnvironment
from rlapp.core.loop.offline_loop import OfflineLoop
from rlapp.core.loop.overlap import OverlappedLoop
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.envs.kinds import open_environment
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.errors import UsageError
from rlapp.policy.cache import suits_litert
from rlapp.runs.datasets.cloning import learn_from
from rlapp.runs.datasets.steps import RecordedSteps
from rlapp.runs.datasets.teacher import episodes_of
from rlapp.runs.distributed.replication import read_weights, set_weights
from rlapp.runs.evaluation.limits import require_reported
from rlapp.runs.policy import Policy
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import MetricsLog
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.trackers.senders import tracked
from rlapp.runs.training.callbacks import RunState
from rlapp.runs.training.evaluator import Evaluator
from rlapp.runs.training.fit import evaluation_builder, with_roles
from rlapp.runs.training.introduction import introduce
from rlapp.runs.training.logbook import Logbook
from rlapp.runs.training.plan import Plan
from rlapp.runs.training.request import Request
from rlapp.runs.training.rescoring import score_again
from rlapp.runs.training.rules import TrainerState
from rlapp.runs.training.trainer import Trainer
from rlapp.runs.training.training_state import has_python_episodes, restore_training
from rlapp.spaces.stored import decode_description, encode_description
from rlapp.system import paths
from rlapp.system.processes import available_cores

logger = logging.getLogger(__name__)


def build_trainer(
    request: Request, plan: Plan, instances: Instances, group: ReplicaGroup, resources: ExitStack
) -> Trainer:
    config, folder = plan.config, plan.folder
    builder = EnvBuilder.from_config(config, request.factory) if config.has_env else None
    if builder and not config.dataset:
        loop, data = _build_loop(request, plan, builder, instances, group), None
    else:
        loop, data = _build_offline_loop(plan, group), plan.data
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
        resources.enter_context(tracked(config, folder.path))
    run_dir = Path(group.from_chief(folder and str(folder.path)))
    introduce(loop, run_dir, steps, instances.check(builder).left_out if builder else ())

    policy = Policy.of(learner.agent, steps, group.devices[0], request.factory, instances)
    resources.callback(setattr, policy, "instances", None)  # A callback may keep the policy.
    run = RunState(run_dir, policy, config.steps, steps, envs=loop.envs)
    resources.callback(setattr, run, "envs", ())
    evaluator = Evaluator(
        run,
        evaluation_builder(config, request.factory) if builder else data,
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
    check = request.signals.check if group.workers == 1 else lambda: None
    teacher = None if plan.resumed else _teacher(config)
    if teacher and not plan.data:
        plan.data = episodes_of(teacher, config, builder, instances, check)
    source = plan.resumed or (_first_weights(config) if group.is_chief and not teacher else None)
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
    elif plan.data:
        data, plan.data = plan.data, None  # They may be large.
        learn_from(data, loop, check)
        # Due at step 0, so that the clone is kept as the best if learning only makes it worse.
        plan.state.evaluated = plan.state.logged = -1
    return loop


def _build_offline_loop(plan: Plan, group: ReplicaGroup) -> TrainingLoop:
    config, data = plan.config, plan.data
    assert data and data.description
    if plan.state.dataset_sha256 not in (None, checksum := data.checksum):
        raise UsageError(
            f"The dataset {config.dataset} has changed since this run began. Start a new run on "
            "it, with --init-from to keep these weights."
        )
    plan.state.dataset_sha256 = checksum
    source = plan.resumed or (_first_weights(config) if group.is_chief else None)
    if source:
        source.require_spaces(data.description)
    # Weights keep the bounds that they were trained with.
    trained_on = encode_description(source.description if source else data.description)
    description = decode_description(group.from_chief(trained_on))
    steps = RecordedSteps(data, description, config)
    loop = OfflineLoop(lambda: make_agent(description, config), steps.whole, steps.at, group)
    if not source:
        steps.update_normalizers(loop.learner.agent)
    set_weights(loop.learner, source.weights() if source else read_weights(loop.learner))
    if group.from_chief(plan.resumed is not None):
        restore_training(loop, plan.resumed.training() if plan.resumed else {})
    return loop


def _teacher(config: Config) -> Checkpoint | None:
    """That of `init_from`, if it learned from a dataset. A cluster's workers may not see it."""
    if config.init_from and paths.exists(config.init_from):
        source = find_checkpoint(config.init_from)
        return source if source.unchecked_config.dataset else None
    return None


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
