"""Finds runs, groups them by the settings that differ, and summarises each group's curve."""

import difflib
import json
import logging
import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rlapp.configs.agent_lookup import agent_title
from rlapp.configs.keys import flatten
from rlapp.configs.loader import read_config
from rlapp.errors import UsageError
from rlapp.runs.storage.lookup import CHECKPOINTS, CONFIG
from rlapp.runs.storage.metrics import METRICS
from rlapp.runs.studies.code_versions import fingerprints, merged
from rlapp.runs.studies.estimates import bootstrap_interval, final_estimate, interquartile_mean
from rlapp.runs.studies.jobs import GAME_TAGS, UNUSED, Job, objective
from rlapp.runs.studies.names import describe
from rlapp.runs.studies.own_files import NOTES
from rlapp.system.sources import Fingerprint

logger = logging.getLogger(__name__)
T = TypeVar("T")

# These change how a run is carried out or watched, and not what it learns.
_INCIDENTAL = (
    "num_workers",
    "threads",
    "native_kernels",
    "device",
    "env_timeout",
    "cluster_timeout",
    "all_reduce",
    "checkpoint.",
    "log.",
    "eval.video_every",
)
_MAX_KEYS_IN_LABEL = 3
_MAX_POINTS = 300


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    settings: dict[str, Any]  # Dotted keys, without the seed.
    seed: int
    rows: list[dict[str, Any]]
    # If it has ended in a study: its score there, or None if it failed, under that score's tag.
    final: dict[str, float | None]
    sources: Fingerprint

    @property
    def opponent(self) -> str | None:
        """In a two-player game, whom its evaluation return is against."""
        is_game = any(GAME_TAGS[0] in row for row in self.rows)
        return Path(self.settings["eval.opponent"]).name if is_game else None

    def series(self, metric: str, x_axis: str) -> np.ndarray:
        """`[3, points]`: the step, the x axis and the metric."""
        points = [(row["step"], row.get(x_axis), row.get(metric)) for row in self.rows]
        finite = [point for point in points if all(map(_is_finite, point))]
        return np.array(finite, float).reshape(-1, 3).T


@dataclass(frozen=True)
class SeedGroup:
    """Runs that differ only in their seeds."""

    env: str
    label: str
    runs: list[Run]

    def final(self, metric: str) -> tuple[float | None, tuple[float, float] | None]:
        """The interquartile mean and its interval, as in a sweep's table."""
        scores = [run.final[metric] for run in self.runs if metric in run.final]
        return final_estimate(scores, self.runs[0].settings["eval.minimize"])


@dataclass(frozen=True)
class Band:
    steps: np.ndarray  # [points]
    x: np.ndarray  # [points]
    middle: np.ndarray  # [points]
    low: np.ndarray  # [points]
    high: np.ndarray  # [points]


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """The runs in and under `folders` that have logged something, or have failed in a study."""
    runs: dict[Path, Run] = {}
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}. Give the folder of a run or a sweep.")
        found = list(_read_runs(folder))
        if not any(run.rows for run in found):
            raise UsageError(
                f"{folder} has no metrics: no {METRICS} with rows in it or under it. Give the "
                "folder of a run or a sweep, or wait for a run that is starting."
            )
        runs |= {run.folder.resolve(): run for run in found}
    return list(runs.values())


def logged_tags(runs: Sequence[Run]) -> list[str]:
    return sorted({tag for run in runs for row in run.rows for tag in row} - {"step", "seconds"})


def check_logged(runs: Sequence[Run], metric: str) -> None:
    logged = logged_tags(runs)
    if metric not in logged:
        close = [tag for tag in logged if tag.endswith(f"/{metric}")]
        close = close or difflib.get_close_matches(metric, logged, n=1)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise UsageError(f"No run has logged {metric}.{guess}\nLogged: {', '.join(logged)}")


def group_runs(runs: Sequence[Run]) -> list[SeedGroup]:
    """In the order of their first runs."""
    groups = [
        group
        for alike in _split(runs, lambda run: _identity(run, _INCIDENTAL))
        for same_code in _split_by_code(alike)
        for group in _without_repeated_seeds(same_code)
    ]
    labelled = []
    # An agent brings its own defaults, so only the differences within one agent are named.
    for peers in _split(groups, lambda x: (x[0].settings["env"], x[0].settings["agent"])):
        for group, detail in zip(peers, _details(peers), strict=True):
            settings = group[0].settings
            labelled.append(
                SeedGroup(
                    settings["env"], ", ".join([agent_title(settings["agent"]), *detail]), group
                )
            )
    places = {run: place for place, run in enumerate(runs)}
    return sorted(labelled, key=lambda group: places[group.runs[0]])


def with_labels(groups: Sequence[SeedGroup], labels: Sequence[str]) -> list[SeedGroup]:
    if len(labels) != len(groups):
        curves = "".join(f"\n  {group.label} on {group.env}" for group in groups)
        raise UsageError(
            f"Got {len(labels)} label{'s' * (len(labels) != 1)} for {len(groups)} "
            f"curve{'s' * (len(groups) != 1)}. Give one --label for each, in this order:{curves}"
        )
    named = [replace(group, label=label) for group, label in zip(groups, labels, strict=True)]
    for same in _split(named, lambda group: (group.env, group.label)):
        if len(same) > 1:
            raise UsageError(
                f"{len(same)} curves of {same[0].env} have the label {same[0].label!r}. "
                "Give each its own."
            )
    return named


def common_band(series: Sequence[np.ndarray]) -> Band:
    """The interquartile mean and its interval, at the steps that every run covers.

    Beyond them, a mean of the runs that are left would jump as each one ends. Runs are lined up
    by step even against time, so those of equal length have a band of full length.
    """
    first, last = max(run[0, 0] for run in series), min(run[0, -1] for run in series)
    steps = np.unique(np.concatenate([run[0] for run in series]))
    steps = steps[(first <= steps) & (steps <= last)]
    if len(steps) > _MAX_POINTS:
        steps = np.linspace(first, last, _MAX_POINTS)
    x, values = np.stack([at_steps(run, steps) for run in series], axis=-1)  # [points, runs] each
    low, high = np.array([bootstrap_interval(point) for point in values]).reshape(-1, 2).T
    return Band(steps, interquartile_mean(x), interquartile_mean(values), low, high)


def at_steps(run: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """`[2, steps]`: a series' x and metric, interpolated."""
    return np.stack([np.interp(steps, run[0], column) for column in run[1:]])


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _read_runs(top: Path) -> Iterator[Run]:
    for name, children, contents in os.walk(top):
        places = _places_in_table(Path(name, "sweep.json"))
        used = (x for x in children if x != CHECKPOINTS and UNUSED not in x)
        children[:] = sorted(used, key=lambda x: (places.get(x, math.inf), x))
        if METRICS not in contents and not {CONFIG, NOTES} <= set(contents):
            continue
        folder = Path(name)
        try:
            job = Job(read_config(folder / CONFIG, import_agent=False), folder)
            rows = job.metrics()
        except UsageError as error:
            logger.warning(f"Leaving out {folder}: {error}")
            continue
        has_ended = job.log_path.exists() and (job.result() or job.has_failed())
        final: dict[str, float | None] = {}
        if has_ended and job.config.eval.episodes:
            final[objective(job.config).tag] = job.final_score()
        if rows or final:
            settings = flatten(job.config.as_table())
            sources = merged(reversed(fingerprints(folder)))
            yield Run(folder, settings, settings.pop("seed"), rows, final, sources)


def _places_in_table(path: Path) -> dict[str, int]:
    """By the name of its folder, the row of each variant of a sweep."""
    try:
        rows = json.loads(path.read_bytes())["results"]
        return {Path(row["runs"][0]["run_dir"]).parent.name: at for at, row in enumerate(rows)}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _split(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def _identity(run: Run, ignored: tuple[str, ...] = ()) -> Hashable:
    return frozenset(describe({k: v for k, v in run.settings.items() if not k.startswith(ignored)}))


def _split_by_code(runs: list[Run]) -> list[list[Run]]:
    """Runs of two versions of a file are no seeds of one experiment."""
    groups: list[list[Run]] = []
    differing: set[str] = set()
    for run in runs:
        for group in groups:
            if not (names := set().union(*(_other_files(run, other) for other in group))):
                group.append(run)
                break
            differing |= names
        else:
            groups.append([run])
    if differing:
        logger.info(f"Runs of other versions of {', '.join(sorted(differing))} are drawn apart.")
    return groups


def _other_files(first: Run, second: Run) -> set[str]:
    """By their names alone, since runs may have been started from different folders."""
    if first.sources == second.sources:
        return set()
    left, right = ({(Path(k).name, x) for k, x in run.sources.items()} for run in (first, second))
    return {name for name, _ in left - right} & {name for name, _ in right - left}


def _without_repeated_seeds(runs: list[Run]) -> list[list[Run]]:
    """One seed twice is no second sample: the user is comparing something, so find out what."""
    groups = [runs]
    keys: list[Callable[[Run], Hashable]] = [_identity, lambda run: run.folder.resolve().parent, id]
    for key in keys:
        groups = [
            part
            for group in groups
            for part in (
                _split(group, key) if len({x.seed for x in group}) < len(group) else [group]
            )
        ]
    return groups


def _details(groups: list[list[Run]]) -> list[list[str]]:
    """What tells each group from the others: a few settings, or else its folder."""
    if len(groups) == 1:
        return [[]]
    settings = [group[0].settings for group in groups]
    keys = [
        key
        for key in dict.fromkeys(key for each in settings for key in each)
        if len({repr(each.get(key)) for each in settings}) > 1
    ]
    for chosen in ([key for key in keys if not key.startswith(_INCIDENTAL)], keys):
        details = [describe({key: each[key] for key in chosen if key in each}) for each in settings]
        if len(chosen) <= _MAX_KEYS_IN_LABEL and len(set(map(tuple, details))) == len(groups):
            return details
    homes = [os.path.commonpath([run.folder.resolve() for run in group]) for group in groups]
    if len(set(homes)) < len(homes):
        homes = [str(group[0].folder.resolve()) for group in groups]
    return [[os.path.relpath(home, os.path.commonpath(homes))] for home in homes]
