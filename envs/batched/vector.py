"""A `gymnasium.vector.VectorEnv`, in each of its autoreset modes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rlapp.core.spaces import MASK
from rlapp.envs.batched.batch import Batch, BatchView
from rlapp.envs.batched.vector_info import keep_info_whole, numbers_by_row, row_of
from rlapp.envs.hosted.faults import ContractError, not_a_dict, require_space
from rlapp.envs.hosted.foreign import accepts
from rlapp.envs.hosted.masks import MISSING_MASK, read_mask
from rlapp.envs.hosted.observations import ObservationRows, as_leaf_array, split
from rlapp.envs.hosted.random_actions import random_action
from rlapp.envs.hosted.view import ViewOptions
from rlapp.errors import EnvError, UsageError

logger = logging.getLogger(__name__)

_SAY_THE_MODE = 'Say how it resets in `metadata["autoreset_mode"]`.'
_SUSPICIOUS_ENDS = 8


class VectorBatch(Batch):
    kind = "a vector"

    def __init__(self, env: Any, name: str) -> None:
        observations, actions = (
            require_space(env, f"single_{x}_space", name) for x in ("observation", "action")
        )
        if not isinstance(getattr(env, "num_envs", None), int | np.integer):
            raise EnvError(f"{name} has no `num_envs`. Set it in `__init__`.")
        super().__init__(env, observations, actions, int(env.num_envs))
        self._name = name
        if self.description.observations.has_one_of or self.description.actions.has_one_of:
            raise UsageError(f"{name} is a vector with a OneOf space. Use a Dict.")
        # Gymnasium's own vectors share `metadata` with their class, so another may have changed it.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        try:
            self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise EnvError(
                f"{name} has the autoreset mode {mode!r}. Use a `gymnasium.vector.AutoresetMode`."
            ) from None
        self._mask_method = _find_mask_method(env)
        self._overwritten_ends = 0
        keep_info_whole(env.unwrapped)

    def reset(self, seed: int) -> None:
        observation, info = _with_info(self.env.reset(seed=seed), 2, "reset")
        self._describe(MASK in info or self._mask_method is not None)
        self.active[:] = True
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
        if (self.ended & ~self.active).any():
            raise ContractError(f"a row ended on the step after its end. {_SAY_THE_MODE}")
        self.reward[~self.active] = 0
        ended = self.ended
        self._write(self.final, observation, info, needs_masks=not ended.all())
        self.numbers = numbers_by_row(info, self.rows)
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            self._take_finals(info, ended)
        elif "final_obs" in info and ended.any():
            raise ContractError(f"it gives `final_obs`, so it resets at once. {_SAY_THE_MODE}")
        self._check_outcome()

    def go_on(self, seed: int) -> None:
        ended = self.ended
        any_ended = ended.any()
        if not (any_ended and self._mode is AutoresetMode.SAME_STEP):
            self._carry_over()
        if self._mode is AutoresetMode.NEXT_STEP:
            self.active = ~ended
            if ended.all():  # No row would take the step that resets them.
                self._step_past_the_end()
        elif self._mode is AutoresetMode.DISABLED and any_ended:
            self._reset_rows(ended)
        if any_ended:
            self._check(self.current, self.active)

    def _step_past_the_end(self) -> None:
        observation, _, terminated, truncated, info = self.env.step(self._action)
        if np.any(terminated) or np.any(truncated):
            raise ContractError(f"a row ended on the step after its end. {_SAY_THE_MODE}")
        self._write(self.current, observation, info, needs_masks=True)
        self.active[:] = True

    def _reset_rows(self, rows: np.ndarray) -> None:
        result = self.env.reset(options={"reset_mask": rows.copy()})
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
        final_info = final_info if isinstance(final_info, Mapping) else None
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
                mask = row_of(final_info[MASK], row) if final_info and MASK in final_info else None
                self.final.masks[row] = True if mask is None else read_mask(self.description, mask)
            if not self.terminated[row]:
                self._watch_for_reuse(before[row], row)
        if final_info is not None:
            last_numbers, unknown = (
                numbers_by_row(final_info, self.rows),
                np.full(self.rows, np.nan),
            )
            self.numbers = {
                key: np.where(ended, last_numbers.get(key, unknown), self.numbers.get(key, unknown))
                for key in self.numbers | last_numbers
            }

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


class FirstRow(BatchView):
    """The first environment of a vector. Any others play at random."""

    def __init__(self, env: Any, options: ViewOptions) -> None:
        super().__init__(VectorBatch(env, options.name), options)
        self.time_limit = options.time_limit(None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.batch.reset(self._seed(seed))
        return self._seen(self.batch.current, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, actions = self.batch, self._blank_actions()
        description = batch.description
        for array, part in zip(actions, description.actions.flatten(action), strict=True):
            array[0] = part
        for row in range(1, self.rows):
            fields = zip(description.observation_fields, batch.current.arrays, strict=True)
            mask = description.mask_in({name: array[row] for name, array in fields})
            parts = random_action(description, mask, self.np_random).values()
            for array, part in zip(actions, parts, strict=True):
                array[row] = part
        batch.step(actions)
        observation, info = self._seen(batch.final, 0)
        outcome = float(batch.reward[0]), bool(batch.terminated[0]), bool(batch.truncated[0])
        info |= self._numbers([0])
        if not batch.ended[0]:
            batch.go_on(0)
        return observation, *outcome, info

    def render(self) -> Any:
        frames = self.batch.env.render()
        is_one = isinstance(frames, np.ndarray) and frames.ndim == 3
        return frames if frames is None or is_one else frames[0]


def build(
    creator: Callable[..., Any], kwargs: dict[str, Any], options: ViewOptions, num_envs: int
) -> tuple[Any, ViewOptions]:
    """As `gymnasium.make_vec` calls a `vector_entry_point`."""
    if accepts(creator, "num_envs"):
        kwargs.setdefault("num_envs", num_envs)
    if options.render_mode and accepts(creator, "render_mode"):
        kwargs["render_mode"] = options.render_mode
    if limit := options.time_limit(None):
        if not accepts(creator, "max_episode_steps"):
            raise UsageError(
                f"{options.name} is a vector, which resets its own rows, so only it can keep a "
                "time limit. Let its `__init__` take `max_episode_steps`, or give none."
            )
        kwargs["max_episode_steps"] = limit
    return creator(**kwargs), options


def view_of(env: Any, options: ViewOptions) -> gym.Env:
    return FirstRow(env, options)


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
    has_parts = isinstance(base, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
    if has_parts and all(base.call("has_wrapper_attr", "action_masks")):
        return lambda: list(base.call("action_masks"))
    return None
