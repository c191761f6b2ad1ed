"""A PettingZoo `ParallelEnv`: a row for each of its agents, which share one policy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import pettingzoo

from rlapp.core.metrics.info_numbers import NOT_COUNTED, numbers_in
from rlapp.envs.adapters.batch import Batch, BatchShim
from rlapp.envs.adapters.foreign import with_render_mode
from rlapp.envs.adapters.shim import ShimOptions, Turn
from rlapp.errors import ContractError, EnvError, UsageError, did_you_mean
from rlapp.spaces.description import MASK
from rlapp.spaces.masks import MISSING_MASK, read_mask
from rlapp.spaces.observations import ObservationRows


class Team(Batch):
    """An agent's row is idle before it joins and after it leaves."""

    def __init__(self, env: Any, name: str, time_limit: int | None) -> None:
        self.agents = list(getattr(env, "possible_agents", ()))
        if not self.agents:
            raise EnvError(f"{name} has no `possible_agents`. List them all in `__init__`.")
        observations, actions = (
            self._shared(name, x, getattr(env, f"{x}_space")) for x in ("observation", "action")
        )
        super().__init__(env, observations, actions, len(self.agents))
        self.steps = 0  # In this episode.
        self.paid = np.zeros(self.rows)  # In the latest step, also to those that did not act.
        self.said = np.full(self.rows, np.nan)  # Each one's last word on success in this episode.
        self._has_acted = np.zeros(self.rows, bool)  # In this episode.
        self._has_spoken = np.zeros(self.rows, bool)  # Of success, in any episode.
        self._reports_failures = False
        self._time_limit = time_limit
        self._row_of = {agent: row for row, agent in enumerate(self.agents)}
        self._gone: set[Any] = set()

    @property
    def is_over(self) -> bool:
        """After a step."""
        return not self._present.any()

    def reset(self, seed: int) -> None:
        result = self._reset_env(seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ContractError("`reset` must return `(observations, infos)`, both by agent.")
        observations, infos = result
        self._describe(any(MASK in (infos.get(agent) or ()) for agent in self.env.agents))
        self.steps = 0
        self._gone.clear()
        self._has_acted[:], self.said = False, np.full(self.rows, np.nan)
        self.active = self._present = self._find_present()
        if self.is_over:
            raise ContractError("`agents` is empty after `reset`. List those that act first.")
        for row in np.flatnonzero(self.active).tolist():
            self._write(self.current, row, observations, infos, acts=True)
        self._check(self.current, self.active)

    def step(self, actions: Sequence[np.ndarray]) -> None:
        values = self.description.actions.unflatten_batch(actions)
        acting = {self.agents[row]: row for row in np.flatnonzero(self.active).tolist()}
        result = self.env.step({agent: values[row] for agent, row in acting.items()})
        if len(result) != 5 or not all(isinstance(part, Mapping) for part in result):
            raise ContractError("`step` must return five dicts, each by agent.")
        observations, rewards, terminated, truncated, infos = result
        self.steps += 1
        for agent in terminated.keys() | truncated.keys():
            has_ended = terminated.get(agent) or truncated.get(agent)
            (self._gone.add if has_ended else self._gone.discard)(agent)
        self._present = self._find_present()
        is_cut = self._time_limit is not None and self.steps >= self._time_limit
        self._pay(rewards)
        self.terminated[:] = self.truncated[:] = False
        self.numbers = {}
        for agent, row in acting.items():
            self.truncated[row] = is_cut or truncated.get(agent, False)
            # One that is gone without a word has terminated.
            has_left = not self._present[row] and not truncated.get(agent, False)
            self.terminated[row] = has_left or terminated.get(agent, False)
            for key, value in numbers_in(infos.get(agent) or {}).items():
                self.numbers.setdefault(key, np.full(self.rows, np.nan))[row] = value
        if self.numbers:
            self.said = np.where(np.isnan(said := self.successes()), self.said, said)
        self._present &= not is_cut
        for row in np.flatnonzero(self.active | self._present).tolist():
            if self.agents[row] in observations or not self.terminated[row]:
                self._write(self.final, row, observations, infos, acts=self._present[row])
        self._check_outcome()

    def go_on(self, seed: int) -> None:
        if self.is_over:
            self.reset(seed)
        else:
            self._carry_over()
            self.active = self._present

    def logged_successes(self) -> np.ndarray:
        """Silence is a failure, unless it seems that other agents speak for the team."""
        is_silent = np.isnan(self.said)
        self._has_spoken |= ~is_silent
        self._reports_failures |= bool((self.said == 0).any())
        is_spoken_for = self._reports_failures | (self._has_spoken.any() & ~self._has_spoken)
        if self._reports_failures and self.is_over and is_silent.all():
            return self.said
        return np.where(is_silent & is_spoken_for & self.ended, NOT_COUNTED, self.said)

    def _pay(self, rewards: Mapping[Any, Any]) -> None:
        self.paid[:] = [np.asarray(rewards.get(agent, 0)).item() for agent in self.agents]
        self.paid[~self.active & ~np.isfinite(self.paid)] = 0  # A filler for one that is absent.
        self.reward[:] = np.where(self.active, self.paid, 0)
        is_late = self._has_acted & ~self.active & (self.paid != 0)
        if is_late.any() and self.is_learned_from:
            row = int(is_late.argmax())
            raise ContractError(
                f"the agent `{self.agents[row]}` is paid {self.paid[row]:g} after it has left, and "
                "an agent learns only from rewards up to its last step. Pay it as it leaves, or "
                "keep it in `agents`, not terminated, until it has been paid."
            )
        self._has_acted |= self.active

    def _write(
        self, into: ObservationRows, row: int, observations: Any, infos: Any, acts: bool
    ) -> None:
        agent = self.agents[row]
        try:
            if agent not in observations:
                raise ContractError("there is no observation.")
            into.write(row, observations[agent])
            if into.masks is not None:
                mask = (infos.get(agent) or {}).get(MASK)
                if mask is None and acts:
                    raise ContractError(MISSING_MASK)
                into.masks[row] = True if mask is None else read_mask(self.description, mask)
        except ContractError as error:
            raise ContractError(f"{self._name_row(row)}, {error}") from None

    def _find_present(self) -> np.ndarray:
        if unknown := [agent for agent in self.env.agents if agent not in self._row_of]:
            raise ContractError(f"`{unknown[0]}` is in `agents`, but not in `possible_agents`.")
        present = np.zeros(self.rows, bool)
        present[[self._row_of[x] for x in self.env.agents if x not in self._gone]] = True
        return present

    def _name_row(self, row: int) -> str:
        return f"for the agent `{self.agents[row]}`"

    def _shared(self, name: str, kind: str, space_of: Callable[[Any], gym.Space]) -> gym.Space:
        first, *others = self.agents
        for other in others:
            if space_of(other) != space_of(first):
                raise UsageError(
                    f"The agents of {name} share one policy, so they need the same spaces. The "
                    f"{kind} space of `{first}` is {space_of(first)}, and that of `{other}` is "
                    f"{space_of(other)}. Pad them to one size."
                )
        return space_of(first)


class InTurns(BatchShim):
    """Asks for the agents' actions one at a time, and steps when it has them all.

    That step's reward is the mean over all of `possible_agents`.
    """

    batch: Team

    def __init__(self, env: Any, options: ShimOptions) -> None:
        self.time_limit = options.time_limit(None)
        super().__init__(Team(env, options.name, self.time_limit), options)
        self.agents = tuple(map(str, self.batch.agents))
        self._actions = self.batch.blank_actions()

    def turn(self) -> Turn:
        row = self._waiting[0] if self._waiting else 0
        return Turn(row, bool(self._is_new[row]), self.batch.steps, self._returns, self.batch.said)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.batch.reset(self._begin(seed, options))
        self._is_new, self._returns = np.ones(self.rows, bool), dict.fromkeys(self.agents, 0.0)
        return self._next_round()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, row = self.batch, self._waiting.pop(0)
        parts = batch.description.actions.flatten(action)
        for array, part in zip(self._actions, parts, strict=True):
            array[row] = part
        if self._waiting:
            observation, info = self._seen(batch.current, self._waiting[0])
            return observation, 0.0, False, False, info
        batch.step(self._actions)
        self._is_new = batch.ended | ~batch.active
        paid = batch.paid.astype(np.float32)
        for agent, reward in zip(self.agents, paid.tolist(), strict=True):
            self._returns[agent] += reward
        reward, numbers = float(paid.mean(dtype=np.float64)), self._numbers(batch.active)
        if batch.is_over:
            observation, info = self._seen(batch.final, row)
            truncated = bool((batch.truncated & ~batch.terminated).any())
            return observation, reward, not truncated, truncated, info | numbers
        batch.go_on(0)
        observation, info = self._next_round()
        return observation, reward, False, False, info | numbers

    def render(self) -> Any:
        return self.batch.env.render()

    def _next_round(self) -> tuple[Any, dict[str, Any]]:
        self._waiting: list[int] = np.flatnonzero(self.batch.active).tolist()
        return self._seen(self.batch.current, self._waiting[0])


def find(name: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A game that comes in both forms is taken as a `ParallelEnv`."""

    def parallel_env(**kwargs: Any) -> Any:
        return pettingzoo.make("parallel", name, **kwargs)

    def aec_env(**kwargs: Any) -> Any:
        return pettingzoo.make("aec", name, **kwargs)

    known = dict.fromkeys(getattr(pettingzoo, "aec_registry", ()), aec_env)
    known |= dict.fromkeys(getattr(pettingzoo, "parallel_registry", ()), parallel_env)
    if name not in known:
        hint = did_you_mean(name, known, "pettingzoo/") or "Use `module:Class`."
        raise UsageError(f"PettingZoo has no environment with the id `{name}`. {hint}")
    return known[name], {}


build = with_render_mode


def shim_of(env: Any, options: ShimOptions) -> gym.Env:
    return InTurns(env, options)
