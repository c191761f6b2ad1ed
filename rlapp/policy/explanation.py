"""Why a policy chose an action, in the environment's own units."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlapp.spaces.description import Arrays, EnvDescription


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """From `Policy.explain`. What the agent does not know is None.

    Arrays over choices are laid out as an action mask is. If there are `candidates`, they are over
    those instead.
    """

    action: Any  # The greedy one.
    probabilities: np.ndarray | None = None
    value: float | None = None  # The discounted return that it expects, for the one to move.
    q_values: np.ndarray | None = None  # -inf where a choice is illegal
    mean: np.ndarray | None = None  # These two are of the continuous elements.
    std: np.ndarray | None = None
    visits: np.ndarray | None = None
    best_line: list[Any] | None = None  # The actions that the search expects, from `action` on.
    candidates: list[Any] | None = None  # The sampled actions that the search weighed.

    def __repr__(self) -> str:
        return f"Explanation({', '.join(f'{k}={v!r}' for k, v in self.to_dict().items())})"

    def to_dict(self) -> dict[str, Any]:
        """What is known, as JSON values. An illegal choice's Q-value is None."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: _as_json(value) for name, value in values.items() if value is not None}


def explanation_of(
    description: EnvDescription, action: Any, found: dict[str, Any], mask: np.ndarray | None
) -> Explanation:
    """From one row of `Actor.explain`."""

    def as_values(actions: Arrays) -> list[Any]:
        layout = description.actions
        return layout.unflatten_batch([actions[leaf.name] for leaf in layout.leaves])

    if "candidates" in found:
        found["candidates"] = as_values(found["candidates"])
    elif "q_values" in found and mask is not None:
        found["q_values"] = np.where(mask, found["q_values"], -np.inf)
    if "best_line" in found:
        line, is_real = found["best_line"]
        found["best_line"] = as_values({name: x[is_real] for name, x in line.items()})
    continuous = [leaf for leaf in description.actions.leaves if leaf.choices is None]
    shape = continuous[0].shape if len(continuous) == 1 else -1
    finish = {
        "value": float,
        "visits": lambda x: x.astype(np.int64),
        **dict.fromkeys(("mean", "std"), lambda x: x.reshape(shape)),
    }
    return Explanation(action, **{k: finish[k](x) if k in finish else x for k, x in found.items()})


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
