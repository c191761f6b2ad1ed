"""Builds the devices, environments, learner and trainer of a planned run."""

import dataclasses
import logging
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rlapp.agents.registry import make_agent
from rlapp.configs.loader import config_from_dict, differences
from rlapp.configs.schema import Config
from rlapp.core.learner import Learner
from rlapp.core.records import Environment
from rlapp.core.replica_group import ReplicaGroup
from rlapp.core.spaces import Arrays
from rlapp.envs.compiled.registry import find_twin
from rlapp.envs.hosted.bridge import HostedEnv
from rlapp.envs.hosted.pool import EnvPool
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import UsageError
from rlapp.runs.cpu_tuning import set_threads, tune_xla
from rlapp.runs.policy import Policy
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import MetricsLog
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training import persistence
from rlapp.runs.training.callbacks import RunState, TrainResult
from rlapp.runs.training.cluster import Cluster
from rlapp.runs.training.devices import describe_devices, explaining_device_errors, make_group
from rlapp.runs.training.logbook import Logbook
from rlapp.runs.training.memory import format_bytes
from rlapp.runs.training.plan import MACHINE_KEYS, Plan
from rlapp.runs.training.rules import TrainerState
from rlapp.runs.training.trainer import Trainer
from rlapp.system.processes import available_cores

if TYPE_CHECKING:
    from rlapp.runs.training.launch import Request

logger = logging.getLogger(__name__)

# The settings that decide what a set of weights means.
_SHAPING_KEYS = (
    *("agent", "network.", "normalize.", "reinforce.baseline"),
    *("muzero.state_size", "muzero.value_support", "muzero.reward_support"),
)


def assemble_and_train(
    request: "Request",
    plan: Plan,
    folder: RunFolder | None,
    cluster: Cluster | None,
    resources: ExitStack,
) -> TrainResult:
    config = plan.config
    set_threads(config, plan.description, in_cluster=cluster is not None)
    with request.signals.suspended() if cluster else nullcontext():
        group = make_group(config, cluster)
    tune_xla()
    resources.enter_context(explaining_device_errors(group, config.cluster_timeout))
    if cluster:
        _require_one_config(group, config, resumes=request.resume is not None)
        plan.state = TrainerState.from_dict(group.from_chief(dataclasses.asdict(plan.state)))

    envs = [_make_env(config, request, group, i, resources) for i in range(len(group.devices))]
    description = envs[0].description
    learner = Learner(lambda: make_agent(description, config), envs, group)
    if group.from_chief(plan.resumed is not None):
        if plan.resumed:
            plan.resumed.require_spaces(description)
        arrays = (plan.resumed.weights(), plan.resumed.training()) if plan.resumed else ({}, {})
        persistence.restore(learner, envs, *arrays)
    else:
        persistence.set_weights(learner, _first_weights(learner))
    steps = int(learner.env_steps)

    # The folder comes last, so that a run that is refused leaves none behind.
    log = None
    if folder:
        folder.write_config(config)
    elif group.is_chief:
        folder = resources.enter_context(RunFolder.create(config, request.run_dir))
    if folder:
        resume_step = steps if request.resume else None
        log = resources.enter_context(closing(MetricsLog(folder.path, resume_step)))
    run_dir = Path(group.from_chief(folder and str(folder.path)))
    _introduce(learner, envs, run_dir, steps)

    policy = Policy(learner.agent, steps, request.factory, device=group.devices[0])
    run = RunState(run_dir, policy, config.steps, steps)
    return Trainer(
        learner,
        envs,
        folder,
        Logbook(run, log, plan.state.update),
        plan.state,
        run,
        request.signals,
        request.callbacks,
        request.on_progress,
    ).train()


def _require_one_config(group: ReplicaGroup, config: Config, resumes: bool) -> None:
    """Refuses on every worker if any asked for another run than the chief did."""
    chief_config = config_from_dict(group.from_chief(config.model_dump()))
    differing = [key for key in differences(chief_config, config) if key not in MACHINE_KEYS]
    if resumes != group.from_chief(resumes):
        differing = ["--resume"]
    for worker in range(1, group.workers):
        if keys := group.from_worker(worker, differing):
            raise UsageError(
                f"Worker {worker} and the chief differ in {', '.join(keys)}. "
                "Start every worker with the same command and config."
            )


def _make_env(
    config: Config, request: "Request", group: ReplicaGroup, local_index: int, resources: ExitStack
) -> Environment:
    unwrapped = not (request.factory or config.wrappers or config.frame_stack > 1)
    if config.compiled_env and unwrapped:
        twin = find_twin(config.env, config.env_kwargs, config.num_envs)
        if twin is not None:
            return twin
    pool = EnvPool(
        EnvRecipe.from_config(config, request.factory),
        config.num_envs,
        seed=config.seed,
        stream=group.first_index + local_index,
        num_workers=config.num_workers,
        timeout=config.env_timeout,
        cores=max(1, available_cores() // len(group.devices)),
    )
    resources.callback(pool.close)
    # Several replicas stop only together, at a rollout's end.
    return HostedEnv(pool, request.signals.check) if group.size == 1 else HostedEnv(pool)


def _first_weights(learner: Learner) -> Arrays:
    config = learner.agent.config
    if config.init_from is None or not learner.group.is_chief:
        return persistence.read_weights(learner)
    source = find_checkpoint(config.init_from)
    source.require_spaces(learner.agent.description)
    differing = [key for key in differences(source.config, config) if key.startswith(_SHAPING_KEYS)]
    if differing:
        raise UsageError(
            f"The weights in {source.path} were trained with other values of "
            f"{', '.join(differing)}. Use the same, or drop --init-from."
        )
    logger.info("Starting from the weights of %s.", source.path)
    return source.weights()


def _introduce(learner: Learner, envs: list[Environment], run_dir: Path, steps: int) -> None:
    config, group, env = learner.agent.config, learner.group, envs[0]
    where = "compiled"
    if isinstance(env, HostedEnv):
        workers = env.pool.num_workers
        where = f"Gymnasium, {workers} worker{'s' * (workers > 1)}" if workers else "Gymnasium"
    counts = learner.agent.parameter_counts()
    lines = {
        "Environment": f"{config.num_envs} x {config.env} ({where})"
        + ", with action masks" * env.description.masked
        + f", in each of {group.size} replicas" * (group.size > 1),
        "Agent": f"{config.agent}, seed {config.seed}, {config.steps:,} steps"
        + f", resumed at {steps:,}" * (steps > 0),
        "Parameters": ", ".join(f"{name} {count:,}" for name, count in counts.items()),
        "Device": describe_devices(group),
    }
    buffer = learner.replicas[0].buffer
    if buffer.length > 2 * config.agent_settings.rollout_steps:
        lines["Replay"] = f"{buffer.capacity:,} steps, {format_bytes(buffer.nbytes)} of memory"
    for label, text in (lines | {"Run folder": str(run_dir)}).items():
        logger.info(f"{label:<13}{text}")
