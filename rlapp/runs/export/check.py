"""Compares an exported model, run in its own runtime, with `policy.act`."""

from typing import NamedTuple

import numpy as np

from rlapp.errors import RlappError
from rlapp.runs.export.formats import Model
from rlapp.runs.export.signature import Signature
from rlapp.runs.policy import Policy
from rlapp.spaces.bounds import Bounds
from rlapp.spaces.description import MASK, Arrays

_TOLERANCE = 1e-4  # Of a continuous action's size plus half its range.
_TIPPED_SHARE = 0.01  # Another runtime rounds differently, which can tip a near tie.


class MismatchError(RlappError):
    """An exported model that does not act as the policy does."""


class Agreement(NamedTuple):
    observations: int
    matched: int


def compare(
    policy: Policy, model: Model, signature: Signature, episodes: list[list[Arrays]]
) -> Agreement:
    """Runs the episodes a step at a time, on the model's own carry, and again as one batch."""
    description = signature.description
    layout = description.observations
    feeds, outputs, expected = [], [], []
    for episode in episodes:
        policy.reset()
        carry = {given.name: given.initial for given, _ in signature.carries}
        for arrays in episode:
            observation = layout.unflatten([arrays[leaf.name] for leaf in layout.leaves])
            mask = arrays.get(MASK)
            expected.append(description.actions.flatten(policy.act(observation, mask, False)))
            names = [port.name for port in signature.observations]
            values = dict(zip(names, layout.flatten(observation), strict=True))
            values |= {MASK: mask, **carry}
            feeds.append({p.name: np.array([values[p.name]], p.dtype) for p in signature.inputs})
            outputs.append(model(feeds[-1]))
            carry = {given.name: outputs[-1][after.name][0] for given, after in signature.carries}
    runs = [_joined(outputs), model(_joined(feeds))]
    return Agreement(len(expected), min(_count_matches(signature, run, expected) for run in runs))


def _joined(rows: list[Arrays]) -> Arrays:
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _count_matches(signature: Signature, outputs: Arrays, expected: list[list]) -> int:
    count, layout = len(expected), signature.description.actions
    found = {name: (array.shape, array.dtype.name) for name, array in outputs.items()}
    declared = {port.name: ((count, *port.shape), port.dtype.name) for port in signature.outputs}
    if found != declared:
        raise MismatchError(f"its outputs are {found}, not {declared}")

    # Through the action space and back, so that a OneOf's unused branches do not count.
    rows = zip(*(outputs[port.name] for port in signature.actions), strict=True)
    actual = [layout.flatten(layout.unflatten(row)) for row in rows]
    matches = np.ones(count, bool)
    for index, leaf in enumerate(layout.leaves):
        ours, theirs = (
            np.array([row[index] for row in side], float) for side in (actual, expected)
        )
        continuous = leaf.space.dtype.kind == "f"
        if continuous:
            low, high, *_, has_both = Bounds.of([leaf], signature.description.encoding)
            scale = np.where(has_both, (high - low) / 2, 1).reshape(leaf.shape)
            tolerance = max(_TOLERANCE, float(np.finfo(leaf.space.dtype).eps))
            close = np.abs(ours - theirs) <= tolerance * (scale + np.abs(theirs))
        else:
            close = ours == theirs
        same = close.reshape(count, -1).all(axis=1)
        matches &= same
        if not same.all() and (continuous or np.mean(~matches) > _TIPPED_SHARE):
            row = same.argmin()
            raise MismatchError(
                f"`{leaf.name}` differs from `policy.act` on {np.sum(~same)} of {count} "
                f"observations, such as {ours[row]} for {theirs[row]}"
            )
    return int(matches.sum())
