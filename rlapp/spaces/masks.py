"""Action masks in the forms that environments give them, as one flat array of booleans."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.errors import ContractError, UsageError
from rlapp.spaces.description import EnvDescription, Layout, Leaf

EMPTY_MASK = (
    "the action mask allows no action, yet the episode goes on. "
    "End the episode there, or keep one action legal, such as a pass."
)
MISSING_MASK = (
    'the action mask is missing. Give `info["action_mask"]`, or return it from '
    "`action_masks()`, after `reset` and after every `step`."
)


def flatten_mask(description: EnvDescription, mask: Any) -> np.ndarray:
    """A caller's mask as bool `[mask_size]`: the choices of every discrete element side by side.

    It may be flat already, or nested like the action, as for Gymnasium's `space.sample(mask)`.
    """
    if not description.mask_size:
        raise UsageError(f"{description.action_space} has no discrete action to mask.")
    try:
        flat = read_mask(description, mask)
    except ContractError as error:
        raise UsageError(f"This mask cannot be used: {error}") from None
    if not allows_an_action(flat, element_offsets(description)):
        raise UsageError("This action mask allows no action. Mark at least one as legal.")
    return flat


def read_mask(description: EnvDescription, mask: Any) -> np.ndarray:
    """As `flatten_mask`, for a mask that may be empty."""
    size = description.mask_size
    flat = _numbers(mask)
    if flat is None or flat.size != size:
        try:
            flat = np.concatenate([[], *_parts(description.action_space, mask)])
        except (TypeError, ValueError, IndexError):
            flat = None
    if flat is None or flat.size != size:
        given = _numbers(mask)
        form = f"is a {type(mask).__name__}" if given is None else f"has shape {given.shape}"
        raise ContractError(
            f"the action mask {form}, which does not fit {description.action_space}. "
            f"Give one flag for each choice, {size} in all, flat or nested like the action."
        )
    flags = flat.astype(np.bool_)
    # A list of legal actions, or of logits to add, would otherwise pass for flags.
    if flat.dtype != np.bool_ and np.count_nonzero(flags != flat):
        raise ContractError("the action mask must hold 1 or True for legal, and 0 or False if not.")
    return flags.reshape(-1)


def element_offsets(description: EnvDescription) -> np.ndarray:
    """Where the choices of each discrete action element start in a flat mask."""
    choices = [leaf.choices for leaf in description.actions.leaves if leaf.choices is not None]
    return np.cumsum(np.concatenate([[0], *choices]))[:-1]


def allows_an_action(masks: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Whether every element has a legal choice: `[..., mask_size]` to `[...]`."""
    return np.logical_and.reduce(np.logical_or.reduceat(masks, offsets, axis=-1), axis=-1)


def _numbers(mask: Any) -> np.ndarray | None:
    """`mask` as one array, if it is one."""
    try:
        array = np.asarray(mask)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _parts(space: Any, mask: Any) -> Iterator[np.ndarray]:
    """The flags of a nested mask, in order. A part that is None or left out allows everything."""
    if mask is None:
        leaves = Layout(space, "action").leaves
        yield from (np.ones(leaf.choices.sum()) for leaf in leaves if leaf.choices is not None)
    elif isinstance(space, spaces.Dict):
        if not isinstance(mask, Mapping) or not set(mask) <= set(space.keys()):
            raise ValueError("not the keys of the space")
        for key, child in space.items():
            yield from _parts(child, mask.get(key))
    elif isinstance(space, spaces.Tuple | spaces.OneOf):
        if isinstance(space, spaces.OneOf):
            yield np.ones(len(space.spaces))
        for child, part in zip(space.spaces, mask, strict=True):
            yield from _parts(child, part)
    elif isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        forced = np.asarray(mask)  # Gymnasium's form: 0 or 1 is the only choice, 2 leaves both.
        if forced.dtype == np.bool_:
            raise ValueError("True could mean `may be 1` or `must be 1`")
        yield np.stack([forced != 1, forced != 0], axis=-1).reshape(-1)
    elif (choices := Leaf("action", space).choices) is not None:
        pieces = list(_pieces(mask))
        ends = np.cumsum([piece.size for piece in pieces])
        if ends[-1] != choices.sum() or not np.isin(ends, np.cumsum(choices)).all():
            raise ValueError("not the sizes of the space")
        yield from pieces


def _pieces(mask: Any) -> Iterator[np.ndarray]:
    """One flat array, or several where the elements have different numbers of choices."""
    array = _numbers(mask)
    if array is not None:
        yield array.reshape(-1)
    elif isinstance(mask, str):
        raise TypeError("not numbers")
    else:
        for part in mask:
            yield from _pieces(part)
