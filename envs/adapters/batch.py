"""What the kinds of batch share: `rows` streams of episodes, as flat, checked arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from rlapp.envs.adapters.shim import Shim, ShimOptions
from rlapp.envs.arguments import own_copy
from rlapp.errors import ContractError
from rlapp.spaces.description import MASK, EnvDescription
from rlapp.spaces.masks import allows_an_action, element_offsets
from rlapp.spaces.observations import ObservationRows, spell


class Batch(ABC):
    """A row may wait for some steps.

    `step` is followed by `go_on`, after which at least one row is `active`.
    """

    def __init__(self, env: Any, description: EnvDescription, rows: int) -> None:
        self.env = env
        self.rows = rows
        self.description = description
        self.active = np.ones(rows, bool)  # Whether each row's next action counts.
        self.reward = np.zeros(rows, np.float32)
        self.terminated, self.truncated = np.zeros((2, rows), bool)
        self.numbers: dict[str, np.ndarray] = {}  # [rows] from the latest `info`, or NaN.
        self.reset_options: Mapping[str, Any] = {}  # For every episode of every row.
        self.is_learned_from = True  # If it is only scored, its transitions need not be true.
        self.state: np.ndarray | None = None  # If it is set, a team keeps its state here.
        self._is_described = False

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Sets `current` and `active`."""

    @abstractmethod
    def step(self, actions: Sequence[np.ndarray]) -> None:
        """From `[rows, ...]` for each leaf, sets `final` and the outcome of the rows."""

    @abstractmethod
    def go_on(self, seed: int) -> None:
        """Sets `current` and `active`. `seed` is for any episode that it starts."""

    @property
    def completed(self) -> np.ndarray:
        """After a step: the rows that have an outcome."""
        return self.active

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def blank_actions(self) -> list[np.ndarray]:
        leaves = self.description.actions.leaves
        return [np.zeros((self.rows, *leaf.shape), leaf.action_dtype) for leaf in leaves]

    def successes(self) -> np.ndarray:
        """`[rows]` from the latest `info`: 1, 0, or NaN where it does not say."""
        said = np.full(self.rows, np.nan)
        for key in ("success", "is_success"):
            said = np.where(np.isnan(said), self.numbers.get(key, np.nan), said)
        return np.sign(np.abs(said))

    def logged_successes(self) -> np.ndarray:
        return self.successes()

    def _reset_env(self, seed: int) -> Any:
        options = {"options": own_copy(self.reset_options)} if self.reset_options else {}
        return self.env.reset(seed=seed, **options)

    def _describe(self, masked: bool) -> None:
        """Only the first reset shows whether there are masks."""
        if self._is_described:
            return
        self._is_described = True
        masked = masked and bool(self.description.mask_size)
        self.description = description = replace(self.description, masked=masked)
        self._offsets = element_offsets(description)
        # What each row acts on next, and what its latest action led to.
        self.current, self.final = (ObservationRows(description, self.rows) for _ in range(2))

    def _check(self, observations: ObservationRows, acts: np.ndarray) -> None:
        """Only the rows that will act on their observation need a legal action."""
        if observations.masks is not None:
            observations.masks[~acts & ~allows_an_action(observations.masks, self._offsets)] = True
        if fault := observations.find_fault():
            raise ContractError(f"{self._name_row(fault[0])}, {fault[1]}")

    def _check_outcome(self, acts: np.ndarray) -> None:
        self._check(self.final, acts)
        if not np.isfinite(self.reward).all():
            row = int(np.isfinite(self.reward).argmin())
            value = spell(self.reward[row])
            raise ContractError(
                f"{self._name_row(row)}, `reward` is {value}. Keep rewards finite in float32."
            )

    def _carry_over(self) -> None:
        for current, final in zip(self.current.arrays, self.final.arrays, strict=True):
            current[...] = final

    def _name_row(self, row: int) -> str:
        return f"in row {row}"


class BatchShim(Shim):
    trains_as = "batch"

    def __init__(self, batch: Batch, options: ShimOptions) -> None:
        self.batch, self.rows = batch, batch.rows
        self.observation_space = batch.description.observation_space
        self.action_space = batch.description.action_space
        self.metadata = {"render_modes": [], **getattr(batch.env, "metadata", {})}
        self.options, self.render_mode = options, options.render_mode
        base = batch.env.unwrapped
        if getattr(base, "render_mode", None) is None and options.render_mode:
            base.render_mode = options.render_mode  # Most environments read it only to draw.
        for name in ("compute_reward", "compute_terminated"):  # For hindsight replay.
            if hasattr(base, name):
                setattr(self, name, getattr(base, name))

    @property
    def adapted_env(self) -> Any:
        return self.batch.env

    def serve_scoring(self) -> None:
        self.batch.is_learned_from = False

    def close(self) -> None:
        self.batch.env.close()

    def _seen(self, observations: ObservationRows, row: int) -> tuple[Any, dict[str, Any]]:
        layout = self.batch.description.observations
        parts = zip(layout.leaves, observations.arrays, strict=False)
        observation = layout.nest([array[row].astype(leaf.space.dtype) for leaf, array in parts])
        masks = observations.masks
        return observation, {} if masks is None else {MASK: masks[row].copy()}

    def _numbers(self, rows: Any) -> dict[str, float]:
        """The means over these rows."""
        given = {key: x[rows][np.isfinite(x[rows])] for key, x in self.batch.numbers.items()}
        return {key: float(values.mean()) for key, values in given.items() if values.size}

    def _begin(self, seed: int | None, options: Any) -> int:
        """Takes the arguments of `reset`, and returns the episode's seed."""
        self.batch.reset_options = options or {}
        gym.Env.reset(self, seed=seed)
        return int(self.np_random.integers(2**30)) if seed is None else seed
