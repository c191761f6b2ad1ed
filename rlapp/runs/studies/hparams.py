"""Lists a study's runs in TensorBoard's HParams tab, each once it has ended.

TensorBoard keeps the first settings and status that it reads of a run, so they are not written
sooner. No experiment summary names the columns: TensorBoard would take one study's for all.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from rlapp.configs.keys import flatten
from rlapp.configs.schema import Config
from rlapp.runs.storage import events, files
from rlapp.runs.studies.jobs import Job
from rlapp.runs.studies.names import show_value

Status = Literal["completed", "pruned", "failed"]
_SCORE = "comparison/score"  # The tab starts with the first few tags of the alphabet.


class HParamsTable:
    def __init__(
        self, keys: Iterable[str], configs: Sequence[Config], choices: Mapping[str, Any] = {}
    ) -> None:
        """The study varies `keys`, over their values in `configs` and any lists in `choices`."""
        self._keys = list(dict.fromkeys(keys))
        values = {key: list(x) for key, x in choices.items() if isinstance(x, list)}
        for config in configs:
            for key, value in _settings_in(config, self._keys).items():
                values.setdefault(key, []).append(value)
        # A column has one type, and TensorBoard's filters hide the rows of any other.
        self._text = {key for key, found in values.items() if not _are_plain(found)}

    def add_run(self, job: Job, score: float | None, pruned: bool = False) -> None:
        """One that has no score has failed, unless it was pruned."""
        status: Status = "pruned" if pruned else "failed" if score is None else "completed"
        step = max((row["step"] for row in job.metrics()), default=0)
        settings = _settings_in(job.config, self._keys) | {"seed": job.config.seed}
        self._write(job.folder, job.config, settings, status, step, score)

    def add_refused(self, folder: Path, config: Config, settings: Mapping[str, Any]) -> None:
        """A trial whose `settings` could not be used with `config`."""
        self._write(folder, config, settings, "failed", 0, None)

    def _write(
        self,
        folder: Path,
        config: Config,
        settings: Mapping[str, Any],
        status: Status,
        step: int,
        score: float | None,
    ) -> None:
        row = {
            key: show_value(value) if key in self._text or not _are_plain([value]) else value
            for key, value in settings.items()
        }
        row |= {"env": config.env, "agent": config.agent, "status": status}
        scalars = {} if score is None else {_SCORE: score}
        with files.writing_in(folder):
            events.write_hparams(folder, row, status == "failed", step, scalars)


def _settings_in(config: Config, keys: Iterable[str]) -> dict[str, Any]:
    """The values that `config` has for these dotted keys. A table gives one for each entry."""
    tops = {key.lower() for key in keys}  # Keys are taken in any letter case.
    return {
        key: value
        for key, value in flatten(config.as_table()).items()
        if key.lower() in tops or any(key.lower().startswith(f"{top}.") for top in tops)
    }


def _are_plain(values: list[Any]) -> bool:
    """Whether all are finite numbers, or all are flags."""
    numbers = (type(value) in (int, float) and math.isfinite(value) for value in values)
    return all(numbers) or all(isinstance(value, bool) for value in values)
