"""Writes episodes as a Minari dataset, each as soon as it ends."""

import contextlib
import copy
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.errors import UsageError
from rlapp.runs.evaluation.baselines import raw_observation
from rlapp.runs.evaluation.episodes import Episode
from rlapp.runs.storage import files
from rlapp.spaces.description import MASK, TO_PLAY, EnvDescription, Layout
from rlapp.system.extras import needs_extra
from rlapp.system.signal_handlers import uninterrupted
from rlapp.version import __version__

OPPONENT_TO_MOVE = "opponent_to_move"  # In a game's `infos`: whose moves are not the player's own.


def import_minari(needed_by: str) -> ModuleType:
    try:
        import minari
        import minari.dataset._storages.hdf5_storage
    except ImportError:
        raise UsageError(needs_extra(needed_by, "minari")) from None
    return minari


def new_storage(path: Path, name: str, both: tuple[Any, Any], facts: Mapping[str, Any]) -> Any:
    """An empty dataset in `path`, of `both` spaces."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    path.mkdir(parents=True, exist_ok=True)
    storage = MinariStorage.new(path / "data", *both, jpeg_encoding=False)
    name = re.sub(r"[^-\w]", "_", name)
    metadata = {
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
        "description": f"Written by rlapp {__version__}.",
    }
    storage.update_metadata(metadata | dict(facts))
    return storage


def check_record_path(path: str | Path, needed_by: str = "--record") -> Path:
    import_minari(needed_by)
    path = Path(path).expanduser().absolute()
    with files.as_usage_error(f"Cannot record in {path}"):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UsageError(
                f"{path} is not an empty folder, and a recording never overwrites. Choose another."
            )
        tempfile.TemporaryFile(dir=next(x for x in (path, *path.parents) if x.exists())).close()
    return path


class Recorder:
    """Call it with each state of one episode after another. One that fails is left out."""

    def __init__(self, path: str | Path, description: EnvDescription, player: str) -> None:
        self._path = check_record_path(path)
        self._description, self._player = description, player
        for layout in (description.observations, description.actions):
            if layout.has_one_of:
                raise UsageError(f"Minari cannot store a OneOf space, as in {layout.space}.")
            if any(leaf.is_stand_in and not leaf.is_text for leaf in layout.leaves):
                raise UsageError(f"Minari cannot store a Sequence, as in {layout.space}.")
            _require_plain_keys(layout.space)
        self._storage: Any = None
        self._states: list[tuple[list[Any], dict[str, Any]]] = []
        self._steps: list[Any] = []

    def __call__(self, episode: Episode) -> None:
        if episode.turn:
            raise UsageError("A Minari dataset holds one agent's episodes, and this has several.")
        if not episode.decisions:
            self._states, self._steps = [], []
        else:
            self._steps.append(episode.last_step)
        parts = self._description.observations.flatten(episode.apply(raw_observation))
        info: dict[str, Any] = {MASK: episode.observation[MASK]} if self._description.masked else {}
        if self._description.players == 2:
            info[OPPONENT_TO_MOVE] = episode.opponent_to_move
            info[TO_PLAY] = int(episode.opponent_to_move != episode.seed % 2)
        self._states.append((copy.deepcopy(parts), info))  # Its arrays may be used again.
        if episode.over:
            # Minari rewrites its files in place.
            with uninterrupted(), files.as_usage_error(f"Cannot record in {self._path}"):
                self._write(episode)

    def _write(self, episode: Episode) -> None:
        from minari.data_collector import EpisodeBuffer

        observations, infos = zip(*self._states, strict=True)
        actions, rewards, terminations, truncations = map(list, zip(*self._steps, strict=True))
        truncations[-1] |= not episode.ended
        layout = self._description.actions
        taken = [[leaf.declared(x[leaf.name]) for leaf in layout.leaves] for x in actions]
        stored = EpisodeBuffer(
            seed=episode.seed,
            observations=_stacked(self._description.observations, observations),
            actions=_stacked(layout, taken),
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
            infos={key: np.array([info[key] for info in infos]) for key in infos[0]},
        )
        self._storage = self._storage or self._new_storage(episode.apply(_spec_as_json))
        self._storage.update_episodes([stored])

    def _new_storage(self, spec: str | None) -> Any:
        both = (self._description.observation_space, self._description.action_space)
        facts = {"algorithm_name": self._player} | ({"env_spec": spec} if spec else {})
        return new_storage(self._path, self._path.name, both, facts)


def _require_plain_keys(space: spaces.Space) -> None:
    """Each key names a group in an HDF5 file."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise UsageError(
                    f"Minari cannot store the key {key!r} of a Dict space. Rename it in a wrapper, "
                    "to a word with no slash."
                )
            _require_plain_keys(part)
    elif isinstance(space, spaces.Tuple):
        for part in space:
            _require_plain_keys(part)


def _stacked(layout: Layout, rows: Any) -> Any:
    columns = zip(layout.leaves, zip(*rows, strict=True), strict=True)
    return layout.nest([np.array(column, leaf.space.dtype) for leaf, column in columns])


def _spec_as_json(game: EnvAdapter) -> str | None:
    """With it, Minari can make the environment again. Not every one has a spec that is JSON."""
    with contextlib.suppress(TypeError, ValueError):
        return game.env.spec.to_json() if game.env.spec else None
    return None
