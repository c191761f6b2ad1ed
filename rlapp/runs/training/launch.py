"""Starts or resumes a run: `rlapp.train`."""

import json
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlapp.configs.loader import config_from_dict, read_config, with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.runs.cpu_tuning import prefer_fast_convolutions
from rlapp.runs.policy import EnvFactory
from rlapp.runs.storage.lookup import CONFIG
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training.callbacks import Callback, RunState, TrainResult
from rlapp.runs.training.cluster import Cluster, read_cluster
from rlapp.runs.training.plan import MACHINE_KEYS, Plan, plan_resume, resolve_config
from rlapp.runs.training.roll_call import wait_for_everyone
from rlapp.runs.training.rules import TrainerState
from rlapp.runs.training.signals import StopSignals
from rlapp.system.tensorflow_import import import_tensorflow


@dataclass
class Request:
    """What the user asked for, in Python or on the command line."""

    target: str | Path | EnvFactory | None
    overrides: Mapping[str, Any]
    run_dir: Path | None = None
    resume: Path | None = None
    callbacks: Sequence[Callback] = ()
    on_progress: Callable[[RunState], None] = lambda run: None
    signals: StopSignals = field(default_factory=StopSignals)

    @property
    def factory(self) -> EnvFactory | None:
        return self.target if callable(self.target) else None


def train(
    target: str | Path | EnvFactory | None = None,
    *,
    agent: str | None = None,
    steps: int | str | None = None,
    seed: int | None = None,
    run_dir: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    resume: str | Path | None = None,
    init_from: str | Path | None = None,
) -> TrainResult:
    """Trains a policy, as `rlapp train` does.

    SIGINT and SIGTERM save the run, and then take their usual course.

    Args:
        target: A preset, a Gymnasium id, a TOML file, or a function that makes an environment.
        agent: "ppo", "reinforce" or "muzero".
        steps: Environment steps in all, such as `50_000` or `"1.5M"`.
        seed: Decides all randomness.
        run_dir: A new or empty folder for the results; by default one under `runs/`.
        settings: Any config keys, dotted or nested: `{"ppo.learning_rate": 3e-4}`.
        env_kwargs: Keyword arguments for the environment.
        callbacks: Instances of `rlapp.Callback`.
        resume: A run folder to go on with. Give `target` too only if it was a function.
        init_from: A run folder or checkpoint whose weights the new run starts from.
    """
    named = {
        "agent": agent,
        "steps": steps,
        "seed": seed,
        "init_from": None if init_from is None else str(init_from),
    }
    overrides = {
        **(settings or {}),
        **{f"env_kwargs.{key}": value for key, value in (env_kwargs or {}).items()},
        **{key: value for key, value in named.items() if value is not None},
    }
    request = Request(
        target,
        overrides,
        None if run_dir is None else Path(run_dir),
        None if resume is None else Path(resume),
        list(callbacks),
    )
    result = launch(request)
    if request.signals.number:
        signal.raise_signal(request.signals.number)
    return result


def launch(request: Request) -> TrainResult:
    _check_request(request)
    cluster = read_cluster()
    is_chief = cluster is None or cluster.worker == 0
    with ExitStack() as resources:
        plan = folder = None
        if request.resume is None:
            plan = Plan(requested_config(request), TrainerState())
            if is_chief:
                plan.pin_first_weights()
        elif is_chief:
            folder = resources.enter_context(RunFolder.open(request.resume))
            plan = plan_resume(folder, request.overrides)
            if not cluster and (result := plan.earlier_result(folder.path)):
                return result
        if plan:
            prefer_fast_convolutions(plan.config, plan.check_env(request.factory))
        if request.run_dir and is_chief:
            RunFolder.require_unused(request.run_dir)

        resources.enter_context(request.signals)
        import_tensorflow()
        if cluster:
            with request.signals.suspended():
                plan = _meet(cluster, plan, request)
        assert plan is not None
        from rlapp.runs.training.assembly import assemble_and_train

        return assemble_and_train(request, plan, folder, cluster, resources)


def requested_config(request: Request) -> Config:
    """The settings that `launch` would train with."""
    _check_request(request)
    if request.resume:
        return with_overrides(read_config(request.resume / CONFIG), request.overrides)
    assert request.target is not None
    return resolve_config(request.target, request.overrides)


def _meet(cluster: Cluster, plan: Plan | None, request: Request) -> Plan:
    """A resuming worker may have no run folder, so it takes its plan from the chief."""
    own = {key: value for key, value in request.overrides.items() if key in MACHINE_KEYS}
    config = plan.config if plan else with_overrides(Config(env="unknown"), own)
    greeting = wait_for_everyone(cluster, config.cluster_timeout, json.dumps(config.model_dump()))
    if plan is None:
        config = with_overrides(config_from_dict(json.loads(greeting)), request.overrides)
        plan = Plan(config, TrainerState())
        plan.check_env(request.factory)
    return plan


def _check_request(request: Request) -> None:
    if request.resume is None and request.target is None:
        raise UsageError(
            "Say what to train: a preset such as `cartpole`, a Gymnasium id or a .toml file. "
            "Or go on with a run by --resume RUN_DIR."
        )
    if request.resume and (request.run_dir or (request.target and not request.factory)):
        raise UsageError(
            "A resumed run keeps its own environment and folder. Drop the target and --run-dir."
        )
    if not isinstance(request.target, str | Path | None) and not request.factory:
        raise UsageError(
            f"The target is a {type(request.target).__name__}, and training needs many "
            "environments. Pass a function that makes a new one, such as `lambda: MyEnv()`."
        )
    for callback in request.callbacks:
        if not isinstance(callback, Callback):
            raise UsageError(
                f"{callback!r} is not a callback. Pass an instance of a subclass of rlapp.Callback."
            )
