"""Settles what a run will do before TensorFlow loads, so that mistakes are refused at once."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlapp.configs.loader import differences, resolve, with_overrides
from rlapp.configs.schema import Config
from rlapp.core.spaces import EnvDescription
from rlapp.envs.hosted.pool import describe
from rlapp.envs.hosted.recipe import FACTORY_ENV, EnvRecipe
from rlapp.errors import UsageError
from rlapp.runs.evaluation.evaluate import check_eval_settings
from rlapp.runs.policy import EnvFactory
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training.callbacks import TrainResult
from rlapp.runs.training.memory import check_memory
from rlapp.runs.training.rules import RULE_SETTINGS, TrainerState

logger = logging.getLogger(__name__)

# Settings that may differ between the workers of a cluster.
MACHINE_KEYS = ("num_workers", "threads", "device", "env_timeout", "cluster_timeout", "init_from")
# Settings, and tables of them, that a resumed run may change.
_RESUMABLE = (
    *(key for key in MACHINE_KEYS if key != "init_from"),
    *("steps", "replicas", "checkpoint", "log", "stop", "recovery"),
    *("eval.every", "eval.episodes", "eval.video_every", "eval.max_episode_steps"),
)


@dataclass
class Plan:
    config: Config
    state: TrainerState
    resumed: Checkpoint | None = None
    description: EnvDescription | None = None

    def pin_first_weights(self) -> None:
        """Names one checkpoint now: by the time of a resume, its run may have a new best."""
        if self.config.init_from is not None:
            source = find_checkpoint(self.config.init_from).path.resolve()
            self.config = self.config.model_copy(update={"init_from": str(source)})

    def check_env(self, factory: EnvFactory | None) -> EnvDescription:
        self.description = describe_env(self.config, factory)
        check_fit(self.config, self.description)
        return self.description

    def earlier_result(self, run_dir: Path) -> TrainResult | None:
        """How the run ended, if it has nothing left to do."""
        if not (self.resumed and self.state.status):
            return None
        logger.info("This run has ended already. To train it further, give a larger --steps.")
        last = self.resumed
        return self.state.result(run_dir, self.state.status, last.steps, last.weights_sha256)


def resolve_config(target: str | Path | EnvFactory, overrides: Mapping[str, Any]) -> Config:
    """The config of a new run. Unless an agent is named, two-player games get MuZero."""
    factory = target if callable(target) else None

    def default_agent(config: Config) -> str:
        return "muzero" if describe_env(config, factory).players == 2 else "ppo"

    name = FACTORY_ENV if callable(target) else target
    return resolve(name, overrides=overrides, default_agent=default_agent)


def describe_env(config: Config, factory: EnvFactory | None) -> EnvDescription:
    in_worker = config.num_workers not in ("auto", 0)
    return describe(EnvRecipe.from_config(config, factory), in_worker, config.env_timeout)


def check_fit(config: Config, description: EnvDescription) -> None:
    """Refuses an agent, a size or an evaluation that does not fit the environment."""
    if description.players == 2 and config.agent != "muzero":
        raise UsageError(
            f"{config.env} is a two-player game, which {config.agent} cannot learn. "
            "Use --agent muzero."
        )
    first, *others = description.actions.leaves
    if config.agent == "muzero" and (others or first.choices is None or first.size > 1):
        raise UsageError(
            f"MuZero searches over one discrete choice, and cannot take the action space "
            f"{description.action_space}. Use --agent ppo."
        )
    if config.agent == "muzero" and config.steps < config.muzero.learning_starts:
        logger.warning("The run ends before muzero.learning_starts, so it will learn nothing.")
    check_memory(config, description)
    check_eval_settings(config, description)


def plan_resume(folder: RunFolder, overrides: Mapping[str, Any]) -> Plan:
    """Applies `overrides`, and any edits of the run's config.toml, where a run can take them."""
    stored = folder.config()
    checkpoint = folder.newest_intact()
    config = with_overrides(stored, overrides)
    before = checkpoint.config if checkpoint else stored
    changed = differences(before, config)
    fixed = [key for key in changed if not _is_within(key, _RESUMABLE)]
    if fixed:
        raise UsageError(
            f"A resumed run cannot change {', '.join(fixed)}. Undo the change, or start a new run "
            f"from these weights with `rlapp train TARGET --init-from {folder.path}`."
        )
    if checkpoint is None:
        return Plan(config, TrainerState())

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
    return Plan(config, state, checkpoint)


def _is_within(key: str, names: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)
