"""The arrays of one rollout, which the actors fill side by side, and the policy's part in that."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rlapp.envs.adapters.rows import OUTCOME
from rlapp.envs.vector.shared import Specs
from rlapp.spaces.description import EnvDescription

Arrays = Mapping[str, np.ndarray]


class RolloutArrays:
    """`T` steps of some rows. Between rollouts, the observations to act on are those at `T`."""

    def __init__(self, arrays: Arrays, rows: slice = slice(None)) -> None:
        self.shown = group(arrays, "observation", rows)  # [T + 1, B, ...] for each field
        self.observations = self.shown + group(arrays, "state", rows)
        self.finals = group(arrays, "final", rows)  # [T, B, ...] of `Rows.recorded`, before a reset
        self.actions = group(arrays, "action", rows)  # [T, B, ...] for each leaf
        self.outcomes = arrays["outcomes"][:, rows]  # [T, B]
        self.restarted = arrays["restarted"][:, rows]  # [T + 1, B] after a fault, before this step
        # [B], each kept at an instance's first row or an actor's. They outlive a worker that dies.
        self.episodes = arrays["episodes"][rows]  # The number of the running episode.
        self.clocks = arrays["clocks"][rows]  # The steps taken in this rollout.
        self.seconds = arrays["seconds"][rows]  # Spent in the environments.
        self.limit = arrays["limit"]  # [1]: no actor steps past this clock.

    @staticmethod
    def specs(description: EnvDescription, steps: int, count: int) -> Specs:
        specs: dict = {
            "outcomes": ((steps, count), OUTCOME),
            "restarted": ((steps + 1, count), bool),
            "episodes": ((count,), np.int64),
            "clocks": ((count,), np.int64),
            "seconds": ((count,), np.float64),
            "limit": ((1,), np.int64),
        }
        for name, (shape, dtype) in description.observation_fields.items():
            specs[f"observation/{name}"] = ((steps + 1, count, *shape), dtype)
            specs[f"final/{name}"] = ((steps, count, *shape), dtype)
        if size := description.state_size:
            specs["state/0"] = ((steps + 1, count, size), np.float32)
            specs["final/state"] = ((steps, count, size), np.float32)
        if description.info_keys:
            specs["final/numbers"] = ((steps, count, len(description.info_keys)), np.float32)
        for leaf in description.actions.leaves:
            specs[f"action/{leaf.name}"] = ((steps, count, *leaf.shape), leaf.action_dtype)
        return specs

    def starts_afresh(self, t: int) -> np.ndarray:
        """`[B]`: the rows whose carry is cleared before step `t`."""
        if not t:
            return self.restarted[0]
        last = self.outcomes[t - 1]
        ended = last["terminated"] | last["truncated"] | last["life_lost"]
        return ended | self.restarted[t]


class RolloutPolicy:
    """Decides step `t` for some rows. It keeps nothing itself, so a step can be decided again."""

    def __init__(
        self,
        act: Callable[[list[np.ndarray]], Sequence[np.ndarray]],
        first_carry: Sequence[np.ndarray],
        rollout: RolloutArrays,
        arrays: Arrays,
        rows: slice = slice(None),
    ) -> None:
        """`arrays` has the groups `carry`, of `T + 1` steps, and `noise` and `kept`, of `T`."""
        carry = group(arrays, "carry", rows)
        self._act = act
        self._rollout = rollout
        self._carry = list(zip(carry, first_carry, strict=True))
        self._inputs = [*rollout.shown, *carry, *group(arrays, "noise", rows)]
        self._outputs = [*rollout.actions, *(x[1:] for x in carry), *group(arrays, "kept", rows)]

    def __call__(self, t: int) -> None:
        self.clear_carry(t)
        results = self._act([array[t] for array in self._inputs])
        for array, result in zip(self._outputs, results, strict=False):
            array[t] = result

    def clear_carry(self, t: int) -> None:
        """Also takes back what a row's carry made of a step for which it waited."""
        if self._carry:
            afresh = self._rollout.starts_afresh(t)
            for carry, first in self._carry:
                if t:
                    waited = self._rollout.outcomes[t - 1]["waits"]
                    carry[t][waited] = carry[t - 1][waited]
                carry[t][afresh] = first


def group(arrays: Arrays, name: str, rows: slice | None = None) -> list[np.ndarray]:
    """The arrays named `name/...`, or some `rows` of their second axis."""
    found = [array for key, array in arrays.items() if key.startswith(f"{name}/")]
    return found if rows is None else [array[:, rows] for array in found]
