"""Writes and opens one checkpoint: a folder with a manifest and two safetensors files."""

import contextlib
import copy
import hashlib
import json
import math
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from rlapp.agents import BUILT_IN
from rlapp.configs.agent_lookup import agent_class
from rlapp.configs.loader import config_from_dict
from rlapp.configs.schema import Config, EvalSettings
from rlapp.errors import CheckpointError, UsageError
from rlapp.runs.storage import files
from rlapp.runs.storage.manifest import (
    MANIFEST,
    DamagedCheckpointError,
    encode_manifest,
    read_manifest,
    reading,
)
from rlapp.runs.storage.migrations import config_of_format_1, training_of_format_1
from rlapp.runs.storage.named_code import refuse_unsafe_names
from rlapp.spaces.description import Arrays, EnvDescription, Role
from rlapp.spaces.roles import description_of
from rlapp.spaces.stored import (
    decode_description,
    encode_description,
    same_spaces,
    side_by_side,
)
from rlapp.system import paths, sources
from rlapp.version import __version__

# The only files ever opened: a manifest gives their checksums, never their paths.
WEIGHTS = "weights.safetensors"
TRAINING = "training.safetensors"
REPLACED_SUFFIX = ".replaced"  # Where a checkpoint waits while its replacement moves in.
NETWORKS = "networks/"
_LIBRARIES = ("tensorflow", "keras", "gymnasium", "numpy", "safetensors")


@dataclass
class Snapshot:
    """All the state of a run at one step."""

    config: Config
    description: EnvDescription
    steps: int
    score: float | None  # None if this step was not evaluated
    progress: dict[str, Any]  # the trainer's own, as JSON values
    weights: Arrays  # what acting needs: "networks/..." and the normalisers
    training: Arrays  # what only resuming needs: optimizers, replay, environments
    stochastic: bool = False  # whether the policy does better by sampling
    excess: float = 0.0  # how far its evaluation was from keeping the constraints


class Checkpoint:
    """A checkpoint whose manifest is verified. Its arrays are verified when they are read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.role: Role | None = None
        manifest = read_manifest(path)
        try:
            self.format_version: int = manifest["format_version"]
            self.steps = int(manifest["steps"])
            self.score = None if manifest["score"] is None else float(manifest["score"])
            self.weights_sha256 = str(manifest["weights_sha256"])
            self.progress: dict[str, Any] = dict(manifest["progress"])
            self.versions: dict[str, str] = dict(manifest["versions"])
            # Formats 1 and 2 have none of these.
            self.excess = float(manifest.get("excess", 0))
            self.stochastic = bool(manifest.get("stochastic"))
            self.sources: dict[str, str] = dict(manifest.get("sources", {}))
            self._checksums = {name: manifest["checksums"][name] for name in (WEIGHTS, TRAINING)}
            self._config = dict(manifest["config"])
            self._spaces = manifest["spaces"]
            self.minimizes = bool(dict(self._config.get("eval", {})).get("minimize"))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            fault = f"{MANIFEST} has a missing or bad field ({error})"
            raise DamagedCheckpointError(path, fault) from None

    @cached_property
    def config(self) -> Config:
        """To run with. It refuses unsafe names, and imports the agent if that is a user's own."""
        stored = self.unchecked_config
        refuse_unsafe_names(stored, self.path)
        if stored.agent in BUILT_IN:
            return stored
        agent_class(stored.agent)  # First, so that a missing module is not blamed on the settings.
        try:
            return config_from_dict(self._config)
        except UsageError as error:
            raise CheckpointError(
                f"The checkpoint {self.path} has settings that {stored.agent} does not take. Use "
                f"the version of that agent which it was trained with.\n{error}"
            ) from None

    @cached_property
    def unchecked_config(self) -> Config:
        """To read, and not to run with. It imports nothing that the checkpoint names."""
        try:
            return config_from_dict(self._config, import_agent=False)
        except UsageError as error:
            raise self._not_understood("settings", error) from None

    @cached_property
    def description(self) -> EnvDescription:
        try:
            return decode_description(self._spaces)
        except (AssertionError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise self._not_understood("spaces", error) from None

    @property
    def score_name(self) -> str:
        """What `score` measures: `eval.metric`, unless self-play added up several matches."""
        settings = self.unchecked_config.eval
        is_sum = self.description.has_opponents and settings.adds_up
        return "score against all opponents" if is_sum else settings.metric

    def weights(self) -> Arrays:
        """The networks and normalisers. Once read, they outlive the folder's pruning."""
        with self._parsing(WEIGHTS):
            arrays = safetensors.numpy.load(self._weights_content)
        if self.role is None:
            return arrays
        named = ((name.split("/", 2), array) for name, array in arrays.items())
        return {f"{kind}/{rest}": x for (kind, role, rest), x in named if role == self.role.name}

    def of_role(self, role: Role) -> "Checkpoint":
        """As if it held only this one of its several roles."""
        self.weights()
        own = copy.copy(self)
        own.role, own.description = role, description_of(self.description, role)
        return own

    def training(self) -> Arrays:
        self._verify_training()
        with self._parsing(TRAINING), reading(self.path / TRAINING):
            arrays = safetensors.numpy.load_file(self.path / TRAINING)
        if self.format_version == 1:
            return training_of_format_1(arrays, self.weights(), self.config, self.description)
        return arrays

    def migrated(self, config: Config) -> Config:
        """The run's `config`, as it must be to go on from this checkpoint."""
        return config_of_format_1(config, self.description) if self.format_version == 1 else config

    def verify(self) -> None:
        """Checks every checksum, without holding the training state in memory."""
        self.weights()
        self._verify_training()

    def store_score(self, settings: EvalSettings) -> None:
        """Writes its scores and `progress` as they are now, and what they came from."""
        manifest = read_manifest(self.path)
        manifest["config"]["eval"] = settings.model_dump(mode="json")
        manifest |= {
            name: getattr(self, name) for name in ("score", "excess", "stochastic", "progress")
        }
        manifest["sources"] = sources.fingerprint()
        with files.writing_in(self.path):
            files.replace_file(self.path / MANIFEST, encode_manifest(manifest))

    def is_as_written(self) -> bool:
        """False if the user has added a file or changed one. Big files are read only if newer."""
        written = (self.path / MANIFEST).stat().st_mtime_ns
        return not _others_in(self.path) and all(
            file.stat().st_mtime_ns <= written or _file_sha256(file) == checksum
            for name, checksum in self._checksums.items()
            if (file := self.path / name).exists()
        )

    def require_spaces(self, description: EnvDescription) -> None:
        if not same_spaces(description, self.description):
            raise CheckpointError(
                f"The checkpoint {self.path} is for other spaces than this environment's. "
                f"Use it with an environment like {self.unchecked_config.env}."
                + side_by_side(checkpoint=self.description, environment=description)
            )

    @cached_property
    def _weights_content(self) -> bytes:
        with reading(self.path / WEIGHTS):
            content = (self.path / WEIGHTS).read_bytes()
        self._require_checksum(WEIGHTS, hashlib.sha256(content).hexdigest())
        return content

    def _verify_training(self) -> None:
        with reading(self.path / TRAINING):
            self._require_checksum(TRAINING, _file_sha256(self.path / TRAINING))

    def _require_checksum(self, name: str, found: str) -> None:
        if found != self._checksums[name]:
            raise DamagedCheckpointError(self.path, f"{name} does not match its checksum")

    @contextlib.contextmanager
    def _parsing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (SafetensorError, KeyError, TypeError) as error:
            raise DamagedCheckpointError(self.path, f"{name} cannot be parsed ({error})") from None

    def _not_understood(self, part: str, error: Exception) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint {self.path} has {part} that rlapp {__version__} cannot read. It was "
            f"written by rlapp {self.versions.get('rlapp')}: upgrade if that is newer.\n{error}"
        )


def open_checkpoint(path: str | Path) -> Checkpoint:
    path = surviving_path(paths.expanded(path))
    if not path.exists():
        raise UsageError(f"There is no checkpoint or run folder at {path}. Check the path.")
    if not path.is_dir():
        raise CheckpointError(
            f"{path} is a file, and an rlapp checkpoint is a folder with a {MANIFEST}. "
            "Give that folder, or the run folder."
        )
    return Checkpoint(path)


def surviving_path(path: Path) -> Path:
    """`path`, or the old checkpoint that stands for it in the middle of its replacement."""
    replaced = Path(f"{path}{REPLACED_SUFFIX}")
    return replaced if not path.exists() and replaced.exists() else path


def write_checkpoint(path: str | Path, snapshot: Snapshot) -> None:
    """Afterwards `path` holds the whole checkpoint durably, or else what it held before."""
    path = Path(path)
    for name, array in snapshot.weights.items():
        if not np.isfinite(array).all():
            raise CheckpointError(
                f"`{name}` holds NaN or infinity at step {snapshot.steps:,}, so it was not saved. "
                "Earlier checkpoints are intact; try a lower learning rate."
            )
    if path.exists() and not _may_replace(path):
        raise CheckpointError(f"{path} exists and is not a checkpoint. Move it away.")
    temporary = files.temporary_beside(path)
    try:
        temporary.mkdir(parents=True)
        _fill(temporary, snapshot)
        _move_in(temporary, path)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(
            f"Cannot write the checkpoint {path}: {files.reason(error)}. Earlier checkpoints are "
            "intact; check the disk's free space and permissions, then resume."
        ) from None
    except (TypeError, ValueError) as error:
        raise CheckpointError(f"Cannot write the checkpoint {path}: {error}.") from None
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def finish_replacement(path: Path) -> None:
    """Drops the replaced checkpoint if its successor arrived, and otherwise puts it back."""
    replaced = Path(f"{path}{REPLACED_SUFFIX}")
    if replaced.exists():
        if path.exists():
            for theirs in _others_in(replaced):
                theirs.rename(next(files.numbered(str(path / theirs.stem), theirs.suffix)))
            files.remove_folder(replaced)
        else:
            replaced.rename(path)


def weights_sha256(weights: Arrays) -> str:
    """A hash of the names, dtypes, shapes and values of the networks' arrays."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        if name.startswith(NETWORKS):
            array = np.asarray(weights[name])
            digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
            digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()


def clear_unfinished(folder: Path) -> None:
    """Removes the saves that a kill cut short, by the names of every format."""
    files.clear_temporaries(folder)
    for path in folder.glob(".tmp-" + "[0-9a-f]" * 8):
        if path.is_dir() and not _others_in(path):
            files.remove_folder(path)


def _others_in(folder: Path) -> list[Path]:
    """What rlapp did not put in a checkpoint's folder."""
    return [
        path
        for path in folder.iterdir()
        if path.name not in (MANIFEST, WEIGHTS, TRAINING)
        and not path.name.startswith(files.TEMPORARY_PREFIX)
    ]


def _may_replace(path: Path) -> bool:
    if not path.is_dir():
        return False
    names = {child.name for child in path.iterdir()}
    return not names or not names.isdisjoint({WEIGHTS, TRAINING})


def _fill(folder: Path, snapshot: Snapshot) -> None:
    for name, arrays in ((WEIGHTS, snapshot.weights), (TRAINING, snapshot.training)):
        # safetensors copies an array's memory as it lies, whatever its strides.
        dense = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        safetensors.numpy.save_file(dense, folder / name)
    score = snapshot.score
    fields = {
        "steps": int(snapshot.steps),
        "score": None if score is None or math.isnan(score) else float(score),
        "excess": snapshot.excess,
        "stochastic": snapshot.stochastic,
        "weights_sha256": weights_sha256(snapshot.weights),
        "versions": _versions(),
        "sources": sources.fingerprint(),
        "config": snapshot.config.as_table(),
        "spaces": encode_description(snapshot.description),
        "progress": snapshot.progress,
        "checksums": {name: _file_sha256(folder / name) for name in (WEIGHTS, TRAINING)},
    }
    (folder / MANIFEST).write_bytes(encode_manifest(fields))
    for name in (WEIGHTS, TRAINING):
        # safetensors ignores the umask, which would hide a run from the user's group.
        with contextlib.suppress(OSError):
            shutil.copymode(folder / MANIFEST, folder / name)
    for name in (WEIGHTS, TRAINING, MANIFEST):
        files.sync_file(folder / name)
    files.sync_folder(folder)


def _move_in(temporary: Path, path: Path) -> None:
    # No portable call swaps two folders, so readers know where to look between the two renames.
    finish_replacement(path)
    try:
        if path.exists():
            path.rename(f"{path}{REPLACED_SUFFIX}")
        temporary.rename(path)
        files.sync_folder(path.parent)
    finally:
        finish_replacement(path)


def _file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _versions() -> dict[str, str]:
    versions = {"rlapp": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
