"""What a run's folder tells of it. Reading takes no lock, and imports nothing that it names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlapp.configs.loader import read_config
from rlapp.configs.schema import Config, section_of
from rlapp.core.metrics.rollout_tags import ENV_CHANGES, REWARD_MAX, Returns
from rlapp.errors import UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.lookup import CHECKPOINTS, CONFIG, ask_for_one_run, open_all
from rlapp.runs.storage.manifest import MANIFEST
from rlapp.runs.storage.metrics import METRICS, logged_rows
from rlapp.spaces.description import EnvDescription
from rlapp.system import paths

Rows = Sequence[dict[str, float]]
RETURN = "rollout/ep_rew_mean"
_EARLY = 0.1  # Before this share of its steps, a live run may not have begun to learn.
_ENOUGH_ROWS = 20  # Or before this many rows, which a very long run has sooner.
_LARGEST = 1e100  # No float32 gets there, and squares stay finite.


@dataclass(frozen=True)
class History:
    folder: Path
    config: Config  # The section of a user's agent is unchecked.
    rows: Rows
    description: EnvDescription | None  # None without an intact checkpoint.
    status: str | None  # None while it can go on.

    @property
    def steps(self) -> int:
        return int(self.rows[-1]["step"]) if self.rows else 0

    @property
    def is_early(self) -> bool:
        has_begun = self.steps >= _EARLY * self.config.steps or len(self.rows) >= _ENOUGH_ROWS
        return not self.steps or not (self.status or has_begun)

    @property
    def is_self_play(self) -> bool:
        if self.description:
            return self.description.has_opponents
        return bool(self.values("eval/win_rate"))

    @property
    def lacks_rollout_tags(self) -> bool:
        """Whether its first row lacks the tags of `rollout_tags.py`, as in an early release."""
        return any(REWARD_MAX not in row for row in self.part(0)[:1])

    @property
    def starts_at_random(self) -> bool:
        """Not with earlier weights, with demonstrations, or with a search of the real rules."""
        config = self.config
        plans = getattr(config.agent_settings, "needs_rules", False)
        return not (config.init_from or config.demonstrations or plans)

    @property
    def task_changed(self) -> bool:
        """By a callback, as in a curriculum. Its training returns then do not compare."""
        return bool(self.values(ENV_CHANGES))

    def values(self, tag: str, start: float = 0.0) -> list[float]:
        return [row[tag] for row in self.part(start) if tag in row]

    def part(self, start: float, end: float = 1.0) -> Rows:
        """The rows between two shares of the steps so far."""
        return [row for row in self.rows if start * self.steps < row["step"] <= end * self.steps]

    def returns(self, start: float, end: float = 1.0) -> Returns:
        """Of the training episodes that ended in that part."""
        return Returns.logged(self.part(start, end), "terminated", "truncated")

    def own(self, name: str) -> Any:
        """A number among the agent's settings, or None if it has no such one."""
        value = self.config.agent_settings.model_dump().get(name)
        return value if type(value) in (int, float) else None

    def key(self, name: str) -> str:
        return f"{section_of(self.config.agent)}.{name}"


def read_history(path: str | Path) -> History:
    with files.as_usage_error(f"Cannot open {path}"):
        folder = _run_folder(paths.expanded(path))
        config = read_config(folder / CONFIG, import_agent=False)
        # The checkpoints come first, so that the log of a live run is never behind them.
        checkpoints, _ = open_all(folder / CHECKPOINTS)
        logged = logged_rows(folder)
    rows = [row for row in map(_numbers, logged) if row.get("step", -1) >= 0]
    description, status = None, None
    if checkpoints:
        newest = checkpoints[-1]
        description = newest.description
        if not rows or rows[-1]["step"] <= newest.steps:  # Or else it has been resumed since.
            status = newest.progress.get("status")
    if rows and rows[-1].get("train/diverged"):
        status = "diverged"
    return History(folder, config, rows, description, status)


def _numbers(row: dict[str, Any]) -> dict[str, float]:
    return {tag: x for tag, x in row.items() if type(x) in (int, float) and abs(x) < _LARGEST}


def _run_folder(path: Path) -> Path:
    if not path.exists():
        raise UsageError(f"There is no run at {path}. Check the path.")
    if (path / CONFIG).is_file():
        return path
    for inner in (path, path.resolve()):  # The path as it was typed makes shorter commands.
        folder = inner.parent.parent if inner.parent.name == CHECKPOINTS else inner.parent
        is_part = CHECKPOINTS in (inner.name, inner.parent.name) or inner.name in (CONFIG, METRICS)
        if is_part and (folder / CONFIG).is_file():
            return folder
    if (path / MANIFEST).exists():
        raise UsageError(
            f"{path} is a checkpoint outside its run, and holds no logs. Give the run's folder."
        )
    raise UsageError(f"{path} is not a run folder. {ask_for_one_run(path)}")
