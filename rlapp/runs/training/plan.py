"""Settles what a run will do before TensorFlow loads, so that mistakes are refused at once."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlapp.configs.loader import differences, with_overrides
from rlapp.configs.schema import Config
from rlapp.envs.make.builder import FACTORY_ENV
from rlapp.envs.vector.instances import Instances
from rlapp.errors import CheckpointError, UsageError
from rlapp.runs.datasets.reading import Dataset
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import CONFIG, find_checkpoint
from rlapp.runs.storage.metrics import logged_rows
from rlapp.runs.storage.run_folder import RunFolder, read_run_config
from rlapp.runs.storage.trust import require_trusted_run, require_trusted_target
from rlapp.runs.training.callbacks import TrainResult
from rlapp.runs.training.fit import resolve_for_training
from rlapp.runs.training.request import Request
from rlapp.runs.training.rules import RULE_SETTINGS, TrainerState
from rlapp.system import paths, sources
from rlapp.system.paths import quoted

logger = logging.getLogger(__name__)

# Settings that may differ between the workers of a cluster.
MACHINE_KEYS = ("num_workers", "threads", "device", "env_timeout", "cluster_timeout", "init_from")
# Settings, and tables of them, that a resumed run may change.
_RESUMABLE = (
    *(key for key in MACHINE_KEYS if key != "init_from"),
    *("steps", "replicas", "tf32", "all_reduce", "native_kernels", "baseline", "dataset"),
    *("checkpoint", "log", "stop", "recovery"),
    *("eval.every", "eval.episodes", "eval.video_every", "eval.max_episode_steps"),
    *("eval.metric", "eval.minimize"),
)
_SCORING = ("metric", "minimize", "episodes", "max_episode_steps")


@dataclass
class Plan:
    """In a cluster, only the chief's has more than the config."""

    config: Config
    folder: RunFolder | None = None  # If the run has one already.
    resumed: Checkpoint | None = None
    state: TrainerState = field(default_factory=TrainerState)
    is_stale: bool = False  # Whether its scores were made by other code or settings.
    data: Dataset | None = None  # Its `dataset`, or the `demonstrations` that it is to clone.

    def earlier_result(self) -> TrainResult | None:
        """How the run ended, if it has nothing left to do."""
        if not (self.folder and self.resumed and self.state.status) or self.is_stale:
            return None
        logger.info("This run has ended already. To train it further, give a larger --steps.")
        last = self.resumed
        return self.state.result(
            self.folder.path, self.state.status, last.steps, last.weights_sha256
        )


def requested_config(request: Request, instances: Instances) -> Config:
    """That of a new or a resumed run, with the request's overrides."""
    if request.resume:
        require_trusted_run(request.resume, request.overrides, request.trust)
        return with_overrides(read_run_config(request.resume), request.overrides)
    target = request.target if isinstance(request.target, str | Path) else FACTORY_ENV
    require_trusted_target(target, request.overrides, request.trust)
    return resolve_for_training(target, request.overrides, request.factory, instances)


def plan_new_run(request: Request, instances: Instances, is_chief: bool) -> Plan:
    config = requested_config(request, instances)
    if is_chief and config.init_from is not None:
        # Names one checkpoint now: by the time of a resume, its run may have a new best.
        source = find_checkpoint(config.init_from).path.resolve()
        config = config.model_copy(update={"init_from": str(source)})
    if config.dataset and paths.is_folder(config.dataset):  # A resume may start elsewhere.
        config = config.model_copy(
            update={"dataset": str(paths.expanded(config.dataset).resolve())}
        )
    if is_chief and request.run_dir:
        RunFolder.require_unused(request.run_dir)
    return Plan(config)


def plan_resume(folder: RunFolder, overrides: Mapping[str, Any]) -> Plan:
    """Applies `overrides`, and any edits of the run's config.toml, where a run can take them."""
    before = stored = folder.config()
    checkpoint = folder.newest_intact()
    if checkpoint:
        before, stored = checkpoint.migrated(checkpoint.config), checkpoint.migrated(stored)
    config = with_overrides(stored, overrides)
    changed = differences(before, config)
    fixed = [key for key in changed if not _is_within(key, _RESUMABLE)]
    if fixed:
        raise UsageError(
            f"A resumed run cannot change {', '.join(fixed)}. Undo the change, or start a new run "
            f"from these weights with `rlapp train TARGET --init-from {quoted(folder.path)}`."
        )
    if checkpoint is None:
        if rows := logged_rows(folder.path):
            raise CheckpointError(
                f"{folder.path} has logs up to step {rows[-1]['step']:,} but no checkpoint, so "
                "resuming would start again and erase them. Put its `checkpoints` folder back, or "
                f"start a new run with `rlapp train {quoted(folder.path / CONFIG)}`."
            )
        return Plan(config, folder)

    state = TrainerState.from_dict(checkpoint.progress)
    if "steps" in changed:
        if config.steps <= checkpoint.steps:
            raise UsageError(
                f"This run has taken {checkpoint.steps:,} steps, and --steps is its new total. "
                "Give a larger one."
            )
        logger.info(
            f"The total goes from {before.steps:,} to {config.steps:,} steps, and the schedules "
            "are recomputed over the new total."
        )
    rule, off = RULE_SETTINGS.get(state.status or "", (None, None))
    if rule and rule not in changed and ("steps" in changed or "steps" in overrides):
        logger.info(f"{rule} ended this run, and is now off.")
        config = with_overrides(config, {rule: off})
        changed.append(rule)
    if checkpoint.steps < config.steps and (state.status not in RULE_SETTINGS or rule in changed):
        state.status = None
    if bool(config.dataset) != bool(before.dataset):
        raise UsageError("A resumed run cannot gain or lose a dataset. Start a new run.")
    if "baseline" in changed:
        state.baseline = {}
    if causes := _changes_in_scoring(folder.checkpoints(), config):
        logger.info("%s changed, so the run's checkpoints are scored again.", ", ".join(causes))
        state.baseline = {}
    return Plan(config, folder, checkpoint, state, is_stale=bool(causes))


def _changes_in_scoring(checkpoints: list[Checkpoint], config: Config) -> list[str]:
    causes = set()
    for checkpoint in checkpoints:
        before = checkpoint.unchecked_config.eval
        causes |= {f"eval.{x}" for x in _SCORING if getattr(before, x) != getattr(config.eval, x)}
        causes |= set(sources.changed(checkpoint.sources))
    return sorted(causes)


def _is_within(key: str, names: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)
