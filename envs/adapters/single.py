"""One Gymnasium environment as flat, checked arrays."""

import copy
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from rlapp.core.metrics.info_numbers import EpisodeSums, InfoTotals, number_in, success_in
from rlapp.envs.adapters.rows import LIFE_LOST, OUTCOME, Rows, pack_outcome
from rlapp.envs.adapters.shim import ALL_ROWS, declared_description, shim_under
from rlapp.envs.arguments import own_copy
from rlapp.envs.faults import OLD_API, ResetError, explain, not_a_dict, not_one_reward
from rlapp.envs.global_randomness import OwnRandomness
from rlapp.errors import ContractError, EnvError, UsageError
from rlapp.spaces.description import MASK, TO_PLAY, Arrays, EnvDescription
from rlapp.spaces.masks import MISSING_MASK, read_mask
from rlapp.spaces.observations import spell

logger = logging.getLogger(__name__)

WATCHED_STEPS = 16  # An instance that has not used the global generators by then is left alone.
_LARGEST_REWARD = float(np.finfo(np.float32).max)
RESET_TRIES = 8  # A `reset` that fails this often in a row does not fail by chance.
_RESET_SECONDS = 2.0  # A slow one is tried less often.
_OUTCOME_BYTES = OUTCOME.itemsize
FAILURES = (Exception, SystemExit)  # An environment that calls `sys.exit` has failed too.


class EnvAdapter:
    """Converts actions and observations, and turns every fault into an `EnvError`.

    Unless it is given the `description`, it resets the environment with `seed`, to look for a mask.
    """

    def __init__(
        self,
        env: gym.Env,
        name: str,
        description: EnvDescription | None = None,
        reset_options: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.env = env
        self.name = name
        self._reset_options = reset_options
        self.info: Mapping[str, Any] = {}  # From the latest `reset` or `step`.
        self.observation: Any = None  # Likewise, as the environment gave it.
        self.totals = InfoTotals()  # Of the numbers in `info`. Its owner may replace or share it.
        self.moves_again = False  # In a game, after a step: whether the mover has the turn still.
        self._to_play: Any = None
        self.drew_when_made = False  # Whether its constructor drew from the global generators.
        self.passed_over: ResetError | None = None  # A fault that a later try got past.
        self.step_seconds = 0.0  # Of the latest watched step, without the cost of watching.
        self._episode_sums: EpisodeSums = {}
        self.randomness = OwnRandomness()
        self._watched_steps = WATCHED_STEPS
        self._action_space = env.action_space
        self._seed: int | None = None
        self._steps = 0  # In this episode.
        self._mask_method = _find_mask_method(env)
        self.description = description or self._describe(seed)
        self._rows = Rows(self.description, 1)
        self._is_game = self.description.players == 2

    @property
    def envs(self) -> list[gym.Env]:
        return [self.env]

    def around(self, clone: gym.Env) -> "EnvAdapter":
        """An adapter for a copy of this instance, at less than the cost of a new one."""
        other = copy.copy(self)
        other.env, other._mask_method = clone, _find_mask_method(clone)
        other.totals, other._episode_sums, other._watched_steps = InfoTotals(), {}, 0
        other.randomness = copy.copy(self.randomness)
        return other

    def reset(self, seed: int | None) -> Arrays:
        """The first observation of a new episode, unbatched."""
        self.reset_into(self._rows, 0, seed)
        return self._checked_observation()

    def reset_patiently(self, seeds: Iterable[int]) -> tuple[int, Arrays]:
        """For checks: the first of these seeds that starts an episode, and its observation."""
        return self._patiently(self.reset, seeds)

    def step(self, action: Mapping[str, np.ndarray]) -> tuple[Arrays, float, bool, bool, float]:
        """Observation, reward, terminated, truncated, and success (NaN if not reported)."""
        layout = self.description.actions
        value = layout.unflatten([action[leaf.name] for leaf in layout.leaves])
        self.steer(action)
        self.step_into(self._rows, 0, value)
        reward, success, terminated, truncated, *_ = self._rows.outcomes[0].item()
        return self._checked_observation(), reward, terminated, truncated, success

    def steer(self, action: Mapping[str, Any]) -> None:
        """Before a step: passes on what the action says of the other rows of a vector."""
        if ALL_ROWS in action and (shim := shim_under(self.env)):
            shim.steer(action[ALL_ROWS])

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return question(self.env, *arguments)
        except FAILURES as error:
            raise EnvError(f"{self.name} failed between steps: {explain(error)}") from error

    def end_episode(self) -> None:
        """Counts the episode in `totals`."""
        self.totals.end_episode(self._episode_sums)

    def close(self, warn: bool = True) -> bool:
        """Returns whether it went well. By now the work is done, so a failure is only a warning."""
        error = close_quietly(self.env)
        if error and warn:
            logger.warning("%s failed to close: %s: %s", self.name, type(error).__name__, error)
        return error is None

    def reset_into(self, rows: Rows, row: int, seed: int | None) -> None:
        """As `reset`, into one row of a batch. The caller checks the batch's values."""
        try:
            rows.write(row, self._reset(seed))
            if self.env.action_space is not self._action_space:
                self.require_first_action_space()
            if rows.masks is not None:
                rows.masks[row] = self._mask(needed=True)
        except FAILURES as error:
            raise self.fault(explain(error)) from error

    def autoreset_into(self, rows: Rows, row: int, seed: int) -> None:
        self.end_episode()
        self.reset_into(rows, row, seed)

    def step_into(self, rows: Rows, row: int, action: Any) -> bool:
        """As `step`, with an action of the environment's own space. Returns whether it ended."""
        self._steps += 1
        try:
            if self._watched_steps or self.randomness.is_used:
                self._watched_steps = max(self._watched_steps - 1, 0)
                with self.randomness:
                    began = time.perf_counter()
                    result = self.env.step(action)
                    self.step_seconds = time.perf_counter() - began
            else:
                result = self.env.step(action)
            reward: Any
            observation, reward, terminated, truncated, info = result
            if self.env.action_space is not self._action_space:
                self.require_first_action_space()
            rows.write(row, observation)
            self.observation = observation
            try:
                reward, terminated, truncated = float(reward), bool(terminated), bool(truncated)
            except (TypeError, ValueError):
                if np.size(reward) > 1:
                    raise ContractError(not_one_reward(reward)) from None
                reward = float(_scalar("reward", reward))
                terminated = bool(_scalar("terminated", terminated))
                truncated = bool(_scalar("truncated", truncated))
            if not -_LARGEST_REWARD <= reward <= _LARGEST_REWARD:
                value = spell(reward) if not math.isfinite(reward) else reward
                raise ContractError(f"`reward` is {value}. Keep rewards finite in float32.")
            self.info = info if type(info) is dict else _as_info(info)
            if rows.masks is not None:
                # A game that is over may be unable to list its moves, so it is not asked.
                rows.masks[row] = True if terminated else self._mask(needed=not truncated)
                if truncated:
                    rows.open_mask_if_empty(row)
            ended, success, life_lost = terminated or truncated, math.nan, False
            if self._is_game:
                self._note_turn(is_over=ended)
            if info:
                self.totals.add_step(info, self._episode_sums)
                success, life_lost = _success(info), not ended and info.get(LIFE_LOST) is True
            if rows.info_keys:
                rows.numbers[row] = [number_in(info, key) for key in rows.info_keys]
            pack_outcome(
                rows.outcome_bytes,
                row * _OUTCOME_BYTES,
                reward,
                success,
                terminated,
                truncated,
                self.moves_again,
                life_lost,
                False,
            )
            return ended
        except FAILURES as error:
            raise self.fault(explain(error)) from error

    def gives_masks(self) -> bool:
        """After a reset."""
        return bool(self.description.mask_size) and self._has_mask()

    def require_first_action_space(self) -> None:
        space, first = self.env.action_space, self.description.action_space
        if space != first:
            raise ContractError(
                f"its action space changed from {first} to {space}. Keep one space with every "
                'action in it, and say which are legal with a mask, `info["action_mask"]`.'
            )
        self._action_space = space

    def fault(self, cause: str) -> EnvError:
        """An error that says which environment failed, and how to reach that moment again."""
        moment = f"at step {self._steps}" if self._steps else "in `reset`, at step 0"
        return (EnvError if self._steps else ResetError)(
            f"{self.name} failed {moment} of the episode with seed {self._seed}: {cause}"
        )

    def _patiently(self, reset: Callable[[int], Any], seeds: Iterable[int]) -> tuple[int, Any]:
        faults, deadline = [], time.monotonic() + _RESET_SECONDS
        for seed in itertools.islice(seeds, RESET_TRIES):
            try:
                first = reset(seed)
            except ResetError as error:
                faults.append(error)
                if time.monotonic() > deadline:
                    break
            else:
                self.passed_over = faults[0] if faults else self.passed_over
                return seed, first
        raise faults[0]

    def _describe(self, seed: int) -> EnvDescription:
        env = self.env
        players = env.metadata.get("players", 1)
        if players not in (1, 2):
            raise UsageError(
                f'{self.name} has `metadata["players"]` = {players!r}. rlapp trains 1 or 2 players.'
            )
        plain = EnvDescription(env.observation_space, env.action_space)
        # Reading the layouts refuses unusable spaces before the environment is run.
        can_be_masked = bool(plain.observation_fields and plain.mask_size)
        if declared := declared_description(env):
            return replace(declared, observation_space=env.observation_space)
        self._patiently(self._reset_undescribed, itertools.count(seed))
        masked = can_be_masked and self._has_mask()
        # A copy, so that a change made in place shows too.
        action_space = copy.deepcopy(env.action_space)
        found = EnvDescription(
            env.observation_space,
            action_space,
            masked,
            int(players),
            computes_rewards=env.has_wrapper_attr("compute_reward"),
            names_turns=players == 2 and self._to_play is not None,
        )
        return shim.completed(found) if (shim := shim_under(env)) else found

    def _reset_undescribed(self, seed: int) -> None:
        try:
            self._reset(seed)
        except FAILURES as error:
            raise self.fault(explain(error)) from error

    def _reset(self, seed: int | None) -> Any:
        self._seed, self._steps, self._episode_sums = seed, 0, {}
        # A copy, as `reset` may take keys out. With none, it need not have the parameter.
        options = {"options": own_copy(self._reset_options)} if self._reset_options else {}
        with self.randomness.seeded(seed):
            result = self.env.reset(seed=None if seed is None else int(seed), **options)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if is_pair and isinstance(result[1], Mapping):
            self.observation, self.info = result
            self._to_play = copy.copy(self.info.get(TO_PLAY))
            self._reset_named_the_turn = self._to_play is not None
            return self.observation
        if is_pair and not _fits(self.env.observation_space, result):
            raise ContractError(not_a_dict(result[1], "reset"))
        raise ContractError(f"`reset` did not return `(observation, info)`. {OLD_API}")

    def _note_turn(self, is_over: bool) -> None:
        mover, self._to_play = self._to_play, copy.copy(self.info.get(TO_PLAY))
        is_told = mover is not None and self._to_play is not None
        if mover is not None and not (is_told or is_over):
            raise ContractError(
                '`info["to_play"]` is missing. Give it after `reset` and after every `step`.'
            )
        self.moves_again = is_told and np.array_equal(mover, self._to_play)
        if self.moves_again and not (is_over or self._reset_named_the_turn):
            raise ContractError(
                '`info["to_play"]` says that a player moves twice, but `reset` did not give it. '
                "Return it from every `reset` too."
            )

    def _has_mask(self) -> bool:
        return self.info.get(MASK) is not None or self._mask_method is not None

    def _mask(self, needed: bool) -> np.ndarray | bool:
        mask = self.info.get(MASK)
        if mask is None and self._mask_method is not None:
            mask = self._mask_method()
        if mask is not None and (needed or not hasattr(mask, "__len__") or len(mask)):
            return read_mask(self.description, mask)
        if needed:
            raise ContractError(MISSING_MASK)
        return True

    def _checked_observation(self) -> Arrays:
        if fault := self._rows.find_fault():
            raise self.fault(fault[1])
        fields = zip(self.description.observation_fields, self._rows.arrays, strict=True)
        return {name: array[0, ...].copy() for name, array in fields}


def close_quietly(env: gym.Env) -> BaseException | None:
    try:
        env.close()
    except FAILURES as error:
        return error
    return None


def _fits(space: gym.Space, pair: tuple[Any, Any]) -> bool:
    """Whether `pair` is a whole observation, as the old API's `reset` returns."""
    return pair[1] is not None and (isinstance(space, gym.spaces.Tuple) or space.shape == (2,))


def _find_mask_method(env: gym.Env) -> Callable[[], Any] | None:
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method if callable(method) else None


def _scalar(field: str, value: Any) -> Any:
    """The one number in `value`, which may be an array of one element."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ContractError(f"`{field}` is {value!r}. It must be a single value.")
    return array.item()


def _as_info(info: Any) -> Mapping[str, Any]:
    if not isinstance(info, Mapping):
        raise ContractError(not_a_dict(info, "step"))
    return info


def _success(info: Mapping[str, Any]) -> float:
    said = success_in(info)
    return math.nan if said is None else float(bool(_scalar("success", said)))
