"""Walks the spaces that hold other spaces."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces


def children_of(space: spaces.Space) -> list[tuple[Any, spaces.Space]] | None:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        return list(enumerate(space.spaces))
    return None


def with_parts(space: Any, change: Callable[[str, Any], Any], name: str = "observation") -> Any:
    """Each innermost space as `change(its name, it)` has it. If none changes, `space` itself."""
    if (before := children_of(space)) is None:
        return change(name, space)
    after = [(key, with_parts(child, change, f"{name}.{key}")) for key, child in before]
    if all(old is new for (_, old), (_, new) in zip(before, after, strict=True)):
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict(after)
    return (spaces.Tuple if isinstance(space, spaces.Tuple) else spaces.OneOf)(x for _, x in after)
