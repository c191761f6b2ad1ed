"""Turns a table of what was seen, done and paid into a Minari dataset."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.errors import UsageError
from rlapp.runs.datasets.columns import Choices, Columns
from rlapp.runs.datasets.reading import FROM_TABLE, table_of
from rlapp.runs.evaluation.recorder import check_record_path, new_storage
from rlapp.runs.storage import files


@dataclass(frozen=True)
class Layout:
    """Which columns hold what."""

    observation: Sequence[str]
    action: Sequence[str]
    reward: str
    episode: str | None = None
    terminated: str | None = None
    discrete: Sequence[str] = ()
    like: str | None = None  # An earlier dataset, whose choices keep their numbers.


def convert_table(source: Path, output: Path, layout: Layout) -> dict[str, Any]:
    """Writes the whole dataset or nothing. Returns what it read."""
    output, columns = check_record_path(output, "rlapp dataset"), Columns(source)
    for name in layout.discrete:
        if columns.name_of(name) not in map(columns.name_of, (*layout.action, *layout.observation)):
            raise UsageError(
                f"--discrete {name} is not among the columns of --action or --observation."
            )
    known = table_of(layout.like)["choices"] if layout.like else {}
    given = dict.fromkeys(map(columns.name_of, layout.discrete))
    given |= {columns.name_of(name): values for name, values in known.items()}
    choices = {name: columns.choices(name, values) for name, values in given.items()}

    def observed(name: str) -> np.ndarray:
        if not (found := choices.get(columns.name_of(name))):
            return columns.numbers(name)[:, None]
        return np.eye(len(found.values), dtype=np.float32)[found.places]

    observation = np.hstack(list(map(observed, layout.observation)))
    picks = [choices[x] for x in map(columns.name_of, layout.action) if x in choices]
    amounts = [name for name in layout.action if columns.name_of(name) not in choices]
    action, action_space = _actions([*map(columns.numbers, amounts)], picks)
    reward = columns.numbers(layout.reward, np.float64)
    terminated = (
        columns.flags(layout.terminated) if layout.terminated else np.zeros(len(reward), bool)
    )
    is_last = terminated | (columns.changes_after(layout.episode) if layout.episode else False)
    ends = np.flatnonzero(np.append(is_last[:-1], True)) + 1
    summary = {
        "output": str(output),
        "rows": len(reward),
        "episodes": len(ends),
        "terminated": int(terminated.sum()),
        "mean_return": float(reward.sum() / len(ends)),
        "observation": list(map(columns.name_of, layout.observation)),
        "action": list(map(columns.name_of, layout.action)),
        "ranges": {
            x: [float(f"{end(columns.numbers(x)):.7g}") for end in (np.min, np.max)]
            for x in amounts
        },
        "choices": {name: found.values for name, found in choices.items()},
    }

    def episodes() -> Iterator[Any]:
        from minari.data_collector import EpisodeBuffer

        for own in map(slice, np.append(0, ends[:-1]), ends):
            is_end = np.arange(own.start, own.stop) == own.stop - 1
            yield EpisodeBuffer(
                observations=np.vstack([observation[own], observation[own.stop - 1]]),
                actions={k: x[own] for k, x in action.items()}
                if len(action) > 1
                else next(iter(action.values()))[own],
                rewards=reward[own],
                terminations=terminated[own],
                truncations=is_end & ~terminated[own],
                infos={},
            )

    staged, seen = (
        files.temporary_beside(output),
        spaces.Box(-np.inf, np.inf, observation.shape[1:]),
    )
    try:
        with files.as_usage_error(f"Cannot write {output}"):
            facts = json.dumps({key: summary[key] for key in ("observation", "action", "choices")})
            storage = new_storage(staged, output.name, (seen, action_space), {FROM_TABLE: facts})
            storage.update_episodes(episodes())
            if output.exists():
                output.rmdir()
            staged.rename(output)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return summary


def _actions(
    amounts: list[np.ndarray], picks: list[Choices]
) -> tuple[dict[str, np.ndarray], spaces.Space]:
    """By their kind. With both kinds, the space is a `Dict` of them."""
    found: dict[str, tuple[np.ndarray, spaces.Space]] = {}
    if amounts:
        values = np.stack(amounts, axis=1)
        found["continuous"] = values, spaces.Box(values.min(axis=0), values.max(axis=0))
    if picks[1:]:
        found["discrete"] = (
            np.stack([x.places for x in picks], axis=1),
            spaces.MultiDiscrete([len(x.values) for x in picks]),
        )
    elif picks:
        found["discrete"] = picks[0].places, spaces.Discrete(len(picks[0].values))
    kinds = {kind: space for kind, (_, space) in found.items()}
    space = spaces.Dict(kinds) if len(kinds) > 1 else next(iter(kinds.values()))
    return {kind: values for kind, (values, _) in found.items()}, space
