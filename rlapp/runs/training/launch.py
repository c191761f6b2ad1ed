"""Starts or resumes a run: `rlapp.train`."""

import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rlapp.envs.vector.instances import Instances
from rlapp.errors import RlappError
from rlapp.runs.cpu_tuning import prefer_fast_convolutions
from rlapp.runs.distributed.cluster import read_cluster
from rlapp.runs.policy_base import EnvFactory
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.storage.trust import grant, remember, require_trusted_run
from rlapp.runs.training.agreement import agree_on_plan
from rlapp.runs.training.baseline import score_baseline
from rlapp.runs.training.callbacks import Callback, TrainResult
from rlapp.runs.training.fit import check_env, check_new_run, check_run
from rlapp.runs.training.plan import plan_new_run, plan_resume
from rlapp.runs.training.release import release_memory
from rlapp.runs.training.request import Request
from rlapp.runs.training.signals import StopRequestedError
from rlapp.system import paths
from rlapp.system.reloading import current_code
from rlapp.system.tf_import import import_tensorflow, is_verbose


def train(
    target: str | Path | EnvFactory | None = None,
    *,
    agent: str | type | None = None,
    steps: int | str | None = None,
    seed: int | None = None,
    run_dir: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    resume: str | Path | None = None,
    init_from: str | Path | None = None,
    demonstrations: str | Path | None = None,
    trust: bool = False,
    dataset: str | Path | None = None,
    constraints: str | Sequence[str] | None = None,
    baseline: str | None = None,
) -> TrainResult:
    """Trains a policy, as `rlapp train` does.

    SIGINT, SIGTERM and SIGHUP save the run, and then take their usual course.

    Args:
        target: A preset, a Gymnasium id, `module:Class`, a `.py` or TOML file, or a function
            that makes an environment.
        agent: A built-in agent's name, or your own, as "module:Class" or the class itself.
        steps: Environment steps in all, such as `50_000` or `"1.5M"`.
        seed: Decides all randomness.
        run_dir: A new or empty folder for the results; by default one under `runs/`.
        settings: Any config keys, dotted or nested: `{"ppo.learning_rate": 3e-4}`.
        env_kwargs: Keyword arguments for the environment.
        callbacks: Instances of `rlapp.Callback`.
        resume: A run folder to go on with. Give `target` too only if it was a function.
        init_from: A run folder or checkpoint whose weights the new run starts from.
        demonstrations: A Minari dataset to clone first: its folder, or a local id.
        trust: Call the functions that a stored run names, though you never trained with them.
        dataset: A Minari dataset to learn from. A `target` is then only for scoring.
        constraints: Limits to keep, such as "info/violation <= 0.02".
        baseline: A rule to compare with, as "module:function", or "random".
    """
    named = {
        "agent": agent,
        "steps": steps,
        "seed": seed,
        "init_from": None if init_from is None else str(init_from),
        "demonstrations": None if demonstrations is None else str(demonstrations),
        "dataset": None if dataset is None else str(dataset),
        "constraints": constraints,
        "baseline": baseline,
    }
    overrides = {
        **(settings or {}),
        **{f"env_kwargs.{key}": value for key, value in (env_kwargs or {}).items()},
        **{key: value for key, value in named.items() if value is not None},
    }
    request = Request(
        target,
        overrides,
        None if run_dir is None else paths.expanded(run_dir),
        None if resume is None else paths.expanded(resume),
        list(callbacks),
        trust,
    )
    with current_code(target, agent):
        result = launch(request)
    release_memory()
    if request.signals.number:
        signal.raise_signal(request.signals.number)
    return result


def launch(request: Request) -> TrainResult:
    """Resolves the config, checks the environment, chooses the devices, builds and trains."""
    cluster = read_cluster()
    is_chief = cluster is None or cluster.worker == 0
    with ExitStack() as resources:
        plan, instances = None, resources.enter_context(Instances())
        if request.resume is None:
            plan = plan_new_run(request, instances, is_chief)
        elif is_chief:
            folder = resources.enter_context(RunFolder.open(request.resume))
            require_trusted_run(folder.path, request.overrides, request.trust)
            plan = plan_resume(folder, request.overrides)
            if not cluster and (result := plan.earlier_result()):
                return result
        if cluster:
            plan = agree_on_plan(cluster, plan, request)
        assert plan is not None
        (grant if request.trust else remember)(plan.config)

        check = check_run if request.resume else check_new_run
        plan.config, description, plan.data = check(plan.config, request.factory, instances)
        if plan.config.has_env:
            request.can_watch = check_env(plan.config, request.factory, instances).renders
        if not plan.state.baseline:
            plan.state.baseline = score_baseline(plan.config, request.factory, instances)

        resources.enter_context(request.signals)
        prefer_fast_convolutions(plan.config, description)
        import_tensorflow()  # Only now, so that all mistakes above are refused at once.
        from rlapp.core.tensorflow_private import without_op_tracebacks
        from rlapp.runs.training.assembly import build_trainer
        from rlapp.runs.training.devices import open_devices

        if not is_verbose():
            resources.enter_context(without_op_tracebacks())
        group = resources.enter_context(
            open_devices(plan.config, description, cluster, request.signals)
        )
        with suppress(StopRequestedError):  # Before training: a trainer saves, and returns.
            return build_trainer(request, plan, instances, group, resources).train()
    signal.raise_signal(request.signals.number)
    raise RlappError("Stopped before training began, so there was nothing to save.")
