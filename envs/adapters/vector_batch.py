"""A `gymnasium.vector.VectorEnv`, in each of its autoreset modes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rlapp.envs.adapters.batch import Batch
from rlapp.envs.adapters.vector_info import final_numbers, keep_info_whole, numbers_by_row, row_of
from rlapp.envs.adapters.wrappers import usable_part
from rlapp.envs.arguments import own_copy
from rlapp.envs.faults import not_a_dict, require_space
from rlapp.errors import ContractError, EnvError, UsageError
from rlapp.spaces.description import MASK, EnvDescription
from rlapp.spaces.masks import MISSING_MASK, read_mask
from rlapp.spaces.observations import ObservationRows, as_leaf_array, split

logger = logging.getLogger(__name__)

_SAY_THE_MODE = 'Say how it resets in `metadata["autoreset_mode"]`.'
NO_MODE = (
    "it declares no autoreset mode, so the step after an episode's end should only reset the row, "
    'but {evidence}. If it resets within the step that ends an episode, set `metadata["autoreset_'
    'mode"]` to `AutoresetMode.SAME_STEP`. If the step after does only reset, set `NEXT_STEP`.'
)
_SUSPICIOUS_ENDS = 8
_GYMNASIUMS_OWN = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


class VectorBatch(Batch):
    """A vector's own resets take no options.

    With `reset_options`, a row that has ended is reset by `reset_mask` where that is known to work.
    Otherwise it is idle until all have ended, and then the whole vector is reset.
    """

    def __init__(self, env: Any, name: str) -> None:
        observations, actions = (
            require_space(env, f"single_{x}_space", name) for x in ("observation", "action")
        )
        if not isinstance(getattr(env, "num_envs", None), int | np.integer):
            raise EnvError(f"{name} has no `num_envs`. Set it in `__init__`.")
        description = EnvDescription(usable_part(observations) or observations, actions)
        super().__init__(env, description, int(env.num_envs))
        self._name = name
        if self.description.observations.has_one_of or self.description.actions.has_one_of:
            raise UsageError(f"{name} is a vector with a OneOf space. Use a Dict.")
        # Gymnasium's own vectors share `metadata` with their class, so another may have changed it.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self.declares_mode = bool(mode)
        try:
            self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise EnvError(
                f"{name} has the autoreset mode {mode!r}. Use a `gymnasium.vector.AutoresetMode`."
            ) from None
        self._mask_method = _find_mask_method(env)
        self._overwritten_ends = 0
        self._resetting = np.zeros(self.rows, bool)  # The rows whose next step only resets them.
        self._ended_by_itself = np.zeros(self.rows, bool)  # In the latest step, idle rows too.
        self._keys_of_reset: set[str] = set()
        keep_info_whole(env.unwrapped)

    def reset(self, seed: int) -> None:
        observation, info = _with_info(self._reset_env(seed), 2, "reset")
        if self._mode is AutoresetMode.SAME_STEP:
            self._keys_of_reset.update(numbers_by_row(info, self.rows))
        self._describe(MASK in info or self._mask_method is not None)
        self.active[:], self._resetting[:] = True, False
        self._write(self.current, observation, info, needs_masks=True)
        self._check(self.current, self.active)

    def step(self, actions: Sequence[np.ndarray]) -> None:
        layout = self.description.actions
        leaves = zip(layout.leaves, actions, strict=True)
        self._action = layout.nest([leaf.declared_array(array) for leaf, array in leaves])
        observation, *outcome, info = _with_info(self.env.step(self._action), 5, "step")
        names = ("reward", "terminated", "truncated")
        for name, value in zip(names, outcome, strict=True):
            with np.errstate(over="ignore"):
                getattr(self, name)[:] = self._column(name, value)
        if self._resetting.any():
            self._require_only_reset(self.reward[self._resetting], self.ended[self._resetting])
            self.reward[self._resetting] = 0
        ended = self.ended
        self._write(self.final, observation, info, needs_masks=not ended.all())
        self.numbers = numbers_by_row(info, self.rows)
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            self._take_finals(info, ended)
        elif "final_obs" in info and ended.any():
            raise ContractError(f"it gives `final_obs`, so it resets at once. {_SAY_THE_MODE}")
        self._check_outcome(acts=~self.ended)
        self._ended_by_itself = ended
        if not self.active.all():
            self.reward[~self.active] = 0
            self.terminated &= self.active
            self.truncated &= self.active

    def go_on(self, seed: int) -> None:
        ended = self._ended_by_itself
        any_ended = ended.any()
        if not (any_ended and self._mode is AutoresetMode.SAME_STEP):
            self._carry_over()
        takes_mask = self.reset_options and isinstance(self.env, _GYMNASIUMS_OWN)
        if self._mode is AutoresetMode.DISABLED or takes_mask:
            if any_ended:
                self._reset_rows(ended)
        else:
            self._resetting = ended & (self._mode is AutoresetMode.NEXT_STEP)
            self.active = self.active & ~ended if self.reset_options else ~self._resetting
            if self.reset_options and not self.active.any():
                self.reset(seed)
            elif self._resetting.all():  # No row would take the step that resets them.
                self._step_past_the_end()
        if any_ended:
            self._check(self.current, self.active)

    def await_own_resets(self) -> None:
        """As `go_on` in the default mode, but it takes no step and resets nothing itself."""
        self._carry_over()
        self._resetting = self._ended_by_itself.copy()
        self.active = ~self._resetting

    def _step_past_the_end(self) -> None:
        observation, reward, terminated, truncated, info = self.env.step(self._action)
        self._require_only_reset(reward, np.logical_or(terminated, truncated))
        self._write(self.current, observation, info, needs_masks=True)
        self.active[:], self._resetting[:] = True, False

    def _require_only_reset(self, reward: Any, ended: Any) -> None:
        if np.any(ended):
            raise ContractError(f"a row ended on the step after its end. {_SAY_THE_MODE}")
        if not self.declares_mode and self.is_learned_from and np.any(np.nan_to_num(reward)):
            raise ContractError(NO_MODE.format(evidence="that step paid a reward"))

    def _reset_rows(self, rows: np.ndarray) -> None:
        result = self.env.reset(options={**own_copy(self.reset_options), "reset_mask": rows.copy()})
        observation, info = _with_info(result, 2, "reset")
        self._write(self.current, observation, info, needs_masks=True)
        if self.current.masks is not None and self.final.masks is not None:
            self.current.masks[~rows] = self.final.masks[~rows]
        pairs = zip(self.current.arrays, self.final.arrays, strict=True)
        if not all(np.array_equal(now[~rows], before[~rows]) for now, before in pairs):
            raise ContractError(
                'its autoreset is disabled, so `reset` must start only the rows in `options["reset'
                '_mask"]`, and it changed the observations of others.'
            )

    def _take_finals(self, info: Mapping[str, Any], ended: np.ndarray) -> None:
        """`final` holds the new episodes' first observations, which belong in `current`."""
        before = self.current.arrays[0].copy()
        self._carry_over()
        finals, final_info = info.get("final_obs"), info.get("final_info")
        masks = final_info.get(MASK) if isinstance(final_info, Mapping) else None
        for row in np.flatnonzero(ended).tolist():
            last = None if finals is None else row_of(finals, row)
            if last is not None:
                self.final.write(row, last)
            elif not self.terminated[row]:
                raise ContractError(
                    f"in row {row}, an episode was truncated and reset within the step, and its "
                    'last observation is not in `info["final_obs"]`.'
                )
            if self.final.masks is not None:
                mask = None if masks is None else row_of(masks, row)
                self.final.masks[row] = True if mask is None else read_mask(self.description, mask)
            if not self.terminated[row]:
                self._watch_for_reuse(before[row], row)
        if final_info is not None:
            for key in self._keys_of_reset & self.numbers.keys():  # They are the new episodes'.
                self.numbers[key] = np.where(ended, np.nan, self.numbers[key])
            for key, last in final_numbers(info, self.rows).items():
                others = self.numbers.get(key, np.nan)
                self.numbers[key] = np.where(ended & ~np.isnan(last), last, others)

    def _watch_for_reuse(self, before: np.ndarray, row: int) -> None:
        last, first = self.final.arrays[0][row], self.current.arrays[0][row]
        if not np.array_equal(last, first):
            self._overwritten_ends = _SUSPICIOUS_ENDS + 1
        elif not np.array_equal(last, before):
            self._overwritten_ends += 1
            if self._overwritten_ends == _SUSPICIOUS_ENDS:
                logger.warning(
                    "Each `final_obs` of %s equals the next episode's first observation. If it "
                    "reuses an array, the reset overwrites it: return a copy.",
                    self._name,
                )

    def _write(
        self, into: ObservationRows, observation: Any, info: Mapping[str, Any], needs_masks: bool
    ) -> None:
        layout = self.description.observations
        parts = zip(layout.leaves, into.arrays, split(layout, observation), strict=False)
        for leaf, array, part in parts:
            array[...] = as_leaf_array(leaf, part, (self.rows,))
        if into.masks is None:
            return
        masks = info.get(MASK)
        masks = self._mask_method() if masks is None and self._mask_method else masks
        if masks is None and needs_masks:
            raise ContractError(MISSING_MASK)
        if isinstance(masks, np.ndarray) and masks.shape == into.masks.shape:
            into.masks[...] = masks
            if np.array_equal(into.masks, masks):
                return
        for row in range(self.rows):
            mask = None if masks is None else row_of(masks, row)
            into.masks[row] = False if mask is None else read_mask(self.description, mask)

    def _column(self, name: str, value: Any) -> np.ndarray:
        array = np.asarray(value)
        if array.size != self.rows or array.dtype.kind not in "biuf":
            raise ContractError(
                f"`{name}` has shape {array.shape} and dtype {array.dtype}. Give one number for "
                f"each of the {self.rows} rows."
            )
        return array.reshape(-1)


def _with_info(result: Any, length: int, method: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != length:
        raise ContractError(f"`{method}` must return {length} values, as a `VectorEnv`'s does.")
    if not isinstance(result[-1], Mapping):
        raise ContractError(not_a_dict(result[-1], method))
    return result


def _find_mask_method(env: Any) -> Callable[[], Any] | None:
    base = env.unwrapped
    if method := getattr(env, "action_masks", None) or getattr(base, "action_masks", None):
        return method
    if isinstance(base, _GYMNASIUMS_OWN) and all(base.call("has_wrapper_attr", "action_masks")):
        return lambda: list(base.call("action_masks"))
    return None
