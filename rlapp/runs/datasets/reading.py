"""Reads a Minari dataset as steps to learn from, and refuses one that does not fit.

It needs no TensorFlow.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlapp.configs.schema import Config
from rlapp.envs.make.frame_stack import stacked_space
from rlapp.errors import ContractError, RlappError, UsageError
from rlapp.runs.evaluation.recorder import OPPONENT_TO_MOVE, import_minari
from rlapp.spaces.bounds import FAR_OUTSIDE, Bounds
from rlapp.spaces.description import MASK, TO_PLAY, Arrays, EnvDescription, Layout, Leaf
from rlapp.spaces.masks import read_mask
from rlapp.spaces.observations import ObservationRows, as_leaf_array, spell
from rlapp.spaces.stored import describe_table, same_table
from rlapp.spaces.words import with_words
from rlapp.system import paths
from rlapp.system.memory_limits import available_memory, format_bytes

_COPIES = 3  # Of the observations, at the height of reading.
_CHANCE = 0.02
FROM_TABLE = "rlapp_table"  # In the metadata of a dataset that `rlapp dataset` wrote.


class Dataset(NamedTuple):
    """`N` steps of `E` episodes, end to end. Step i has observation `i + episode[i]`."""

    observation: Arrays  # [N + E, ...]: each episode's last one too
    action: list[np.ndarray]  # [N, ...] for each leaf, in the environment's units
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    moves_again: np.ndarray  # [N]
    is_opponents: np.ndarray  # [N]
    episode: np.ndarray  # [N]
    description: EnvDescription | None = None
    # If so, an episode's last observation only repeats the one before.
    is_from_table: bool = False

    @property
    def checksum(self) -> str:
        digest = hashlib.sha256()
        for array in (*self.observation.values(), *self.action, self.reward, self.episode):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


class _MisfitError(Exception):
    pass


def read_dataset(name: str, config: Config, description: EnvDescription | None) -> Dataset:
    """For a run with this `config`. Without a `description`, the dataset's own spaces hold."""
    if paths.is_file(name):
        raise UsageError(
            f"{name} is a file, and a Minari dataset is needed: its folder, or a local id. Convert "
            "a table with `rlapp dataset`, or record one with `rlapp eval --record DIR`."
        )
    import_minari("A dataset")
    from minari.dataset.minari_storage import MinariStorage

    folder = _find(name)
    with _reading(name, config.env if config.has_env else "the run"):
        metadata = MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= set(metadata):
            # Minari would make the environment that the file names, which may be any code.
            raise _MisfitError("it does not say what its spaces are")
        storage, is_from_table = MinariStorage.read(folder), FROM_TABLE in metadata
        description = description or _own_description(storage, config.frame_stack)
        if is_from_table:
            description = _with_table(description, json.loads(metadata[FROM_TABLE]))
        recorded = with_words(storage.observation_space)
        depth = _frames_to_stack(description, recorded, config.frame_stack)
        _require_actions(description, storage.action_space, is_from_table or description.is_of_log)
        _require_room(name, description, storage.total_steps + storage.total_episodes)
        episodes: list[Dataset] = []
        for stored in storage.get_episodes(range(storage.total_episodes)):
            try:
                if len(stored["rewards"]):
                    episodes.append(_convert(stored, description, depth, len(episodes)))
            except (_MisfitError, ContractError) as error:
                cause = str(error).partition(". ")[0].rstrip(".")
                raise _MisfitError(f"in episode {stored['id']}, {cause}") from None
    if not episodes:
        raise UsageError(f"The dataset {name} holds no steps.")
    observations, actions, *columns = zip(*(episode[:-2] for episode in episodes), strict=True)
    seen = {key: np.concatenate([x[key] for x in observations]) for key in observations[0]}
    taken = [np.concatenate(leaf) for leaf in zip(*actions, strict=True)]
    return Dataset._make([seen, taken, *map(np.concatenate, columns), description, is_from_table])


def table_of(name: str) -> dict[str, Any]:
    """The columns and choices of a dataset that `rlapp dataset` wrote."""
    import_minari("A dataset")
    from minari.dataset.minari_storage import MinariStorage

    with _reading(name, "--like"):
        if not (table := MinariStorage.read_raw_metadata(_find(name)).get(FROM_TABLE)):
            raise _MisfitError("it was not made from a table")
        return json.loads(table)


def _with_table(description: EnvDescription, table: dict[str, Any]) -> EnvDescription:
    if description.table and not same_table(description.table, table):
        raise _MisfitError(
            f"it has {describe_table(table)}, where the policy knows "
            f"{describe_table(description.table)}. Convert it with those columns, and with "
            "`--like` and the dataset that the policy learned from"
        )
    return replace(description, table=table)


def _own_description(storage: Any, depth: int) -> EnvDescription:
    infos = next(
        (x["infos"] or {} for x in storage.get_episodes(range(min(storage.total_episodes, 1)))), {}
    )
    if OPPONENT_TO_MOVE in infos:
        raise _MisfitError("it is of a two-player game")
    seen = with_words(storage.observation_space)
    seen = stacked_space(seen, depth) if depth > 1 else seen
    return EnvDescription(seen, storage.action_space, MASK in infos, is_of_log=True)


def require_same_units(
    data: Dataset,
    config: Config,
    description: EnvDescription,
    first_observations: Callable[[], Mapping[str, Any]],
) -> None:
    """Refuses episodes that start far outside the bounds, unless the environment's own may too.

    `first_observations` gives a batch of the environment's.
    """
    episodes = np.arange(data.episode[-1] + 1)
    firsts = np.searchsorted(data.episode, episodes) + episodes
    for leaf in description.observations.leaves:
        if leaf.observation_dtype != np.float32 or leaf.in_one_of:
            continue
        bounds, values = Bounds.of([leaf]), data.observation[leaf.name][firsts]
        overshoot = bounds.overshoot(values.reshape(-1, leaf.size))
        if not (far := int((overshoot > FAR_OUTSIDE).any(axis=1).sum())):
            continue
        own = np.reshape(first_observations()[leaf.name], (-1, leaf.size))
        # Fisher's test: the chance that no start as far out would be among the environment's.
        chance = math.comb(len(firsts), far) / math.comb(len(firsts) + len(own), far)
        if chance < _CHANCE and bounds.overshoot(own).max() < FAR_OUTSIDE / 10:
            raise UsageError(
                f"The dataset {config.demonstrations or config.init_from} does not fit "
                f"{config.env}: as {far} of its {len(firsts)} episodes start, "
                f"{_far_outside(leaf, values, overshoot)[1]}."
            )


def _far_outside(leaf: Leaf, values: np.ndarray, overshoot: np.ndarray) -> tuple[int, str]:
    """The row of `[N, ...]` values that lies furthest outside, and what to say of it."""
    row, element = divmod(int(overshoot.argmax()), leaf.size)
    index = np.unravel_index(element, leaf.shape)
    name = leaf.name + (str(list(map(int, index))) if leaf.size > 1 else "")
    low, high = (bound[index] for bound in leaf.bounds)
    return row, (
        f"`{name}` is {values[row][index]:g}, far outside its bounds [{low:g}, {high:g}]; "
        "give it in the environment's units, and within its bounds"
    )


def _find(name: str) -> Path:
    from minari.storage.datasets_root_dir import get_dataset_path

    is_folder = paths.is_folder(name)
    home = paths.expanded(name) if is_folder else get_dataset_path(name)
    for folder in (home / "data", home):
        if paths.is_file(folder / "metadata.json"):
            return folder
    if is_folder:
        raise UsageError(f"{name} is not a Minari dataset: it has no data/metadata.json.")
    raise UsageError(
        f"There is no folder {name}, and no dataset of that id in {get_dataset_path()}. Record one "
        "with `rlapp eval --record DIR`, or fetch one with `minari download ID`."
    )


@contextmanager
def _reading(name: str, env: str) -> Iterator[None]:
    try:
        yield
    except _MisfitError as error:
        raise UsageError(f"The dataset {name} does not fit {env}: {error}.") from None
    except RlappError:
        raise
    except Exception as error:  # Minari and its formats raise all kinds on a damaged file.
        raise UsageError(
            f"Cannot read the dataset {name}: {type(error).__name__}: {error}"
        ) from None


def _recorded_leaves(layout: Layout, recorded: spaces.Space) -> list[tuple[Leaf, Any]]:
    """Each leaf with its space in the dataset, whose keys may be in any order."""
    try:
        pairs = list(zip(layout.leaves, layout.flatten(recorded), strict=True))
    except (KeyError, IndexError, TypeError):
        pairs = []
    if not pairs or any(getattr(space, "shape", None) is None for _, space in pairs):
        raise _other_space(layout.leaves[0].name.partition(".")[0], recorded, layout.space)
    return pairs


def _other_space(name: str, recorded: spaces.Space, wanted: spaces.Space) -> _MisfitError:
    return _MisfitError(" ".join(f"its `{name}` is {recorded}, and should be {wanted}".split()))


def _frames_to_stack(description: EnvDescription, recorded: spaces.Space, depth: int) -> int:
    """1, unless the dataset holds single frames and the agent sees several."""
    pairs = _recorded_leaves(description.observations, recorded)
    is_single = depth > 1 and all(leaf.shape[1:] == space.shape for leaf, space in pairs)
    for leaf, space in pairs:
        is_category = [not isinstance(x, spaces.Box) for x in (leaf.space, space)]
        if leaf.shape[is_single:] != space.shape or is_category[0] != is_category[1]:
            raise _other_space(leaf.name, space, leaf.space)
        # Bytes and fractions of one picture have the same shape. Other bounds change harmlessly.
        other = Leaf(leaf.name, space)
        if (leaf.observation_dtype == np.uint8) != (other.observation_dtype == np.uint8) or (
            is_category[0] and not _same_bounds(leaf, other)
        ):
            raise _other_space(leaf.name, space, leaf.space)
    return depth if is_single else 1


def _require_actions(description: EnvDescription, recorded: spaces.Space, by_shape: bool) -> None:
    """`by_shape` is for bounds that are only the range of a log."""
    pairs = _recorded_leaves(description.actions, recorded)
    for leaf, space in pairs:
        other = Leaf(leaf.name, space)
        is_alike = leaf.shape == other.shape and leaf.action_dtype == other.action_dtype
        if not (is_alike and ((by_shape and leaf.choices is None) or _same_bounds(leaf, other))):
            raise _other_space(leaf.name, space, leaf.space)
    if len(Layout(recorded, "action").leaves) != len(pairs):
        raise _other_space("action", recorded, description.action_space)


def _same_bounds(leaf: Leaf, other: Leaf) -> bool:
    ours, theirs = Bounds.of([leaf]), Bounds.of([other])
    rounding = np.where(ours.has_both, 1e-5 * (ours.high - ours.low), 1e-8)
    return np.allclose(ours[:2], theirs[:2], rtol=1e-5, atol=rounding)


def _require_room(name: str, description: EnvDescription, count: int) -> None:
    fields = description.observation_fields.values()
    needed = _COPIES * count * sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in fields)
    if needed > (available := available_memory()):
        raise UsageError(
            f"Reading the dataset {name} takes about {format_bytes(needed)}, and "
            f"{format_bytes(available)} of memory is available. Give one with fewer episodes."
        )


def _convert(
    stored: Mapping[str, Any], description: EnvDescription, depth: int, number: int
) -> Dataset:
    reward, infos = np.asarray(stored["rewards"], np.float32).reshape(-1), stored["infos"] or {}
    steps, layout = len(reward), description.actions
    if not np.isfinite(reward).all():
        raise _MisfitError(f"a reward is {spell(reward[~np.isfinite(reward)][0])}")
    observation = _observations(stored["observations"], infos, description, depth, steps + 1)
    parts = zip(layout.leaves, layout.flatten(stored["actions"]), strict=True)
    action = [as_leaf_array(leaf, part, (steps,)) for leaf, part in parts]
    _require_legal(description, action, observation)

    opponents = np.asarray(infos.get(OPPONENT_TO_MOVE, np.zeros(steps + 1)), bool)
    moves_again = np.full(steps, description.players == 1)
    if description.names_turns:
        if TO_PLAY not in infos:
            raise _MisfitError(f"`infos` has no `{TO_PLAY}`")
        moves_again = np.diff(np.unique(infos[TO_PLAY], return_inverse=True)[1]) == 0
    terminated = (np.arange(steps) == steps - 1) & bool(stored["terminations"][-1])
    return Dataset(
        observation, action, reward, terminated, moves_again, opponents[:-1], np.full(steps, number)
    )


def _observations(
    recorded: Any, infos: Mapping[str, Any], description: EnvDescription, depth: int, count: int
) -> Arrays:
    layout, arrays = description.observations, {}
    for leaf, part in zip(layout.leaves, layout.flatten(recorded), strict=True):
        if depth > 1:
            part = np.asarray(part)[
                np.maximum(np.arange(len(part))[:, None] + range(1 - depth, 1), 0)
            ]
        arrays[leaf.name] = as_leaf_array(leaf, part, (count,)).astype(leaf.observation_dtype)
    if description.masked:
        masks = infos.get(MASK)
        if masks is None or isinstance(masks, Mapping) or len(masks) != count:
            raise _MisfitError(f"`infos` lacks a flat `{MASK}` for each observation")
        arrays[MASK] = np.array([read_mask(description, mask) for mask in masks])
    rows = ObservationRows(description, list(arrays.values()))
    rows.open_mask_if_empty(count - 1)
    if fault := rows.find_fault():
        raise _MisfitError(f"at step {fault[0]}, {fault[1]}")
    return arrays


def _require_legal(
    description: EnvDescription, action: list[np.ndarray], observation: Arrays
) -> None:
    masks = observation.get(MASK)
    if description.mask_leaves:
        masks = description.masks_in(observation, np.reshape, np.concatenate)
    offset = 0
    for leaf, values in zip(description.actions.leaves, action, strict=True):
        is_legal = np.isfinite(values).reshape(-1, leaf.size)
        if leaf.choices is not None:
            index = (values.astype(np.int64) - leaf.bounds[0]).reshape(-1, leaf.size)
            is_legal &= (index >= 0) & (index < leaf.choices)
            if masks is not None and is_legal.all():
                columns = offset + np.cumsum(leaf.choices) - leaf.choices + index
                is_legal = np.take_along_axis(masks[:-1], columns, axis=1)
            offset += leaf.choices.sum()
        if not is_legal.all():
            step = int(is_legal.all(axis=1).argmin())
            raise _MisfitError(f"at step {step}, `{leaf.name}` is {values[step]}, which is illegal")
        if leaf.choices is None:
            overshoot = Bounds.of([leaf]).overshoot(values.reshape(-1, leaf.size))
            if overshoot.max() > FAR_OUTSIDE:
                step, cause = _far_outside(leaf, values, overshoot)
                raise _MisfitError(f"at step {step}, {cause}")
